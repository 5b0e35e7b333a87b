"""slime's own RolloutManager, data source and rollout loop. Only the SGLang server is scripted."""

import copy
import json
import math
import threading
from argparse import Namespace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ops.harness.gateway import TOKEN, Gateway
from rewardline import ConfigError
from rewardline._pipeline.trainers import RewardsDown
from rewardline._pipeline.trainers.slime.scoring import scoring
from tests.support import scripted_policy as scripted

pytestmark = pytest.mark.trainers

HOOK = "rewardline.trainers.slime.post_process"
OFF = """apply_chat_template_kwargs buffer_filter_path ci_test custom_convert_samples_to_train_data_path
custom_eval_rollout_log_function_path custom_generate_function_path custom_reward_post_process_path
custom_rollout_log_function_path debug_rollout_only debug_train_only dump_details dynamic_sampling_filter_path
eval_max_prompt_len eval_reward_key group_rm load_debug_rollout_data log_passrate log_reward_category
mask_offpolicy_in_partial_rollout multimodal_keys normalize_advantages partial_rollout reward_key rm_type
rollout_all_samples_process_path rollout_max_prompt_len rollout_sample_filter_path rollout_shuffle
rollout_skip_special_tokens rollout_stop rollout_stop_token_ids save_debug_rollout_data sglang_dp_size
sglang_speculative_algorithm tool_key use_distributed_post use_rollout_routing_replay use_tensorboard
wandb_always_use_train_step"""


@pytest.fixture(scope="module")
def rollout():
    pytest.importorskip("slime.rollout.sglang_rollout", exc_type=ImportError)
    # slime imports SGLang to launch its servers, which no test does.
    with scripted.stand_ins("sglang", "srt", "srt.constants", "srt.server_args", "srt.utils"):
        module = pytest.importorskip("slime.ray.rollout", exc_type=ImportError)
    with scripted.only_loopback():
        yield module


@pytest.fixture(scope="module")
def deployment(rollout, deploy):
    with deploy("embedded", scripted.CONFIG, scripted.FUNCTIONS) as deployment:
        deployment.tokenizer = scripted.save_tokenizer(deployment.folder / "model")
        yield deployment
        while scoring.built:
            scoring.built.popitem()[1].adapter.close()


@pytest.fixture
def sglang(deployment):
    policy, lock = scripted.Policy(deployment.tokenizer), threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.answer({"workers": []})

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            with lock:
                ids = policy.continuation(body["input_ids"])
            meta = {"finish_reason": {"type": "stop"}, "output_token_logprobs": [[-1.0, id] for id in ids]}
            self.answer({"text": deployment.tokenizer.decode(ids), "meta_info": meta})

        def answer(self, reply):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture
def run(deployment, request):
    with scripted.variables(deployment, request.node.name) as run:
        yield run


@pytest.fixture
def logged(rollout, monkeypatch):
    lines = []
    monkeypatch.setattr("wandb.log", lines.append)
    return lines


@pytest.fixture
def manager(rollout, deployment, sglang, run, logged, tmp_path):
    """A RolloutManager without its Ray actor and servers. `generate` returns the data of a training step."""
    from slime.rollout import sglang_rollout
    from slime.rollout.data_source import RolloutDataSourceWithBuffer
    from slime.utils.eval_config import EvalDatasetConfig
    from slime.utils.misc import SingletonMeta, load_function

    def build(*prompts, **flags):
        data = tmp_path / "prompts.jsonl"
        rows = [scripted.row(prompt, label="4", metadata={"source": prompt}) for prompt in prompts]
        data.write_text("".join(json.dumps(each) + "\n" for each in rows))
        keys = {"input_key": "messages", "label_key": "label", "metadata_key": "metadata"}
        evaluation = EvalDatasetConfig(
            "held", str(data), n_samples_per_eval_prompt=4, max_response_len=32, **keys
        )
        args = Namespace(**dict.fromkeys(OFF.split()), **keys)
        vars(args).update(
            {"custom_rm_path": "rewardline.trainers.slime.reward", "advantage_estimator": "grpo"},
            hf_checkpoint=str(deployment.folder / "model"),
            prompt_data=str(data),
            eval_datasets=[evaluation],
            n_samples_per_prompt=4,
            rollout_batch_size=len(prompts),
            over_sampling_batch_size=1,
            sglang_router_ip="127.0.0.1",
            sglang_router_port=sglang,
            sglang_server_concurrency=4,
            rollout_max_response_len=32,
            **dict.fromkeys(["rollout_temperature", "rollout_top_p", "rollout_top_k", "rollout_seed"], 1),
            **dict.fromkeys(["rollout_global_dataset", "apply_chat_template", "use_wandb"], True),
            **dict.fromkeys(["rewards_normalization", "grpo_std_normalization"], True),
            rollout_num_gpus=1,
        )
        vars(args).update(flags)
        SingletonMeta._instances.clear()
        rollout.init_http_client(args)
        manager = object.__new__(rollout.RolloutManager.__ray_actor_class__)
        hook = args.custom_reward_post_process_path
        vars(manager).update(
            args=args,
            data_source=RolloutDataSourceWithBuffer(args),
            generate_rollout=sglang_rollout.generate_rollout,
            eval_generate_rollout=sglang_rollout.generate_rollout,
            custom_reward_post_process_func=hook and load_function(hook),
            custom_convert_samples_to_train_data_func=None,
            _health_monitors=[],
            _split_train_data_by_dp=lambda data: data,
        )
        return manager

    return build


def completions(deployment, data):
    ends = zip(data["tokens"], data["response_lengths"], strict=True)
    return [deployment.tokenizer.decode(tokens[-length:-1]) for tokens, length in ends]


@pytest.mark.parametrize("group_rm", [False, True])
def test_the_hook_hands_over_advantages_and_the_mask(manager, deployment, run, logged, group_rm):
    data = manager("mixed", "shaky", group_rm=group_rm, custom_reward_post_process_path=HOOK).generate(7)
    texts, prompts = completions(deployment, data), ["mixed"] * 4 + ["shaky"] * 4
    expected = [scripted.ADVANTAGES[prompt][text] for prompt, text in zip(prompts, texts, strict=True)]
    assert data["rewards"] == pytest.approx(expected)
    assert data["raw_reward"] == pytest.approx([scripted.REWARDS.get(text, 2.5 / 3) for text in texts])
    assert [any(mask) for mask in data["loss_masks"]] == [text != "boom" for text in texts]
    stored = "SELECT step, completion FROM rollout_rewards WHERE run = :run ORDER BY group_id, position"
    assert deployment.sql(stored, run=run) == [(7, text) for text in texts]
    assert logged[-1]["rollout/step"] == 7
    assert logged[-1]["rollout/rewardline/exact/failure_rate"] == 1 / 8
    assert logged[-1]["rollout/rewardline/wait_seconds"] > 0


async def split_the_wrong_ones(args, sample, sampling_params):
    from slime.rollout.sglang_rollout import generate

    whole = await generate(args, sample, sampling_params)
    whole.rollout_id = whole.index
    return [copy.deepcopy(whole) for _ in range(1 if whole.response.startswith("4") else 3)]


def test_a_split_rollout_counts_once_in_the_baseline(manager, deployment, run):
    splitting = {"custom_generate_function_path": f"{__name__}.split_the_wrong_ones"}
    data = manager("mixed", custom_reward_post_process_path=HOOK, **splitting).generate(0)
    texts = completions(deployment, data)
    assert (len(texts), len(set(data["rollout_ids"]))) == (8, 4)
    assert data["rewards"] == [scripted.ADVANTAGES["mixed"][text] for text in texts]
    assert deployment.sql("SELECT count(*) FROM rollout_rewards WHERE run = :run", run=run) == [(4,)]


def test_gdpo_is_scaled_over_the_groups_that_the_filter_keeps(manager, deployment, monkeypatch):
    monkeypatch.setenv("REWARDLINE_RUBRIC", "gdpo")
    keep = "slime.rollout.filter_hub.dynamic_sampling_filters.check_reward_nonzero_std"
    flags = {"dynamic_sampling_filter_path": keep, "custom_reward_post_process_path": HOOK}
    data = manager("flat", "mixed", "shaky", rollout_batch_size=2, **flags).generate(0)
    texts = completions(deployment, data)
    groups = [{"prompt": "?", "completions": each, "reference": "4"} for each in (texts[:4], texts[4:])]
    direct = deployment.client().submit(groups, rubric="gdpo").wait()
    assert sorted(texts) == sorted(scripted.SCRIPT["mixed"] + scripted.SCRIPT["shaky"])
    assert data["rewards"] == pytest.approx(direct[0].advantages + direct[1].advantages)


def test_without_the_hook_slime_normalises_our_rewards(manager, deployment, logged, monkeypatch):
    monkeypatch.setenv("REWARDLINE_RUBRIC", "numbers")
    trainer = manager("shaky", reward_key="score")
    data = trainer.generate(0)
    assert data["raw_reward"] == [scripted.REWARDS.get(text, -1) for text in completions(deployment, data)]
    assert sum(data["rewards"]) == pytest.approx(0, abs=1e-5)
    trainer.generate(1)
    assert [line["rollout/step"] for line in logged if "rollout/rewardline/reward" in line] == [0]


def test_without_the_hook_a_rubric_that_masks_is_refused(manager):
    with pytest.raises(ConfigError, match=r"custom-reward-post-process-path.* has no mask"):
        manager("mixed").generate(0)


def test_evaluation_has_its_own_split_and_no_false_zero(manager, deployment, run, logged):
    trainer = manager("shaky", custom_reward_post_process_path=HOOK)
    trainer.eval(3)
    assert math.isnan(logged[-1]["eval/held"])
    trainer.generate(4)
    [ours] = [line for line in logged if "eval/rewardline/reward" in line]
    assert (ours["eval/step"], ours["eval/rewardline/reward"]) == (3, pytest.approx(2.5 / 3))
    splits = "SELECT split, step, count(*) FROM rollout_rewards WHERE run = :run GROUP BY 1, 2 ORDER BY 1"
    assert deployment.sql(splits, run=run) == [("train", 4, 4), ("validation", 3, 4)]


def test_a_partial_rollout_is_compared_with_its_siblings_of_an_earlier_step(manager, deployment):
    from slime.rollout import sample_hooks, sglang_rollout
    from slime.utils.async_utils import run

    trainer = manager("mixed", custom_reward_post_process_path=HOOK, partial_rollout=True)
    [group] = trainer.data_source.get_samples(1)
    sample_hooks.set_current_rollout_id(0)
    run(sglang_rollout.generate_and_rm(trainer.args, group[0], {"max_new_tokens": 32}))
    group[0].metadata["start_rollout_id"] = 0
    trainer.data_source.add_samples([group])
    data = trainer.generate(1)
    assert data["rewards"] == [scripted.ADVANTAGES["mixed"][text] for text in completions(deployment, data)]


def test_three_steps_of_failures_stop_it(manager):
    trainer = manager("dead", custom_reward_post_process_path=HOOK, group_rm=True)
    for step in range(3):
        assert not any(map(any, trainer.generate(step)["loss_masks"]))
    with pytest.raises(RewardsDown, match="the checker is down"):
        trainer.generate(3)


def test_remote_rm_reaches_the_gateway(manager, deployment, run):
    from slime.rollout import rm_hub
    from slime.utils import async_utils

    url = f"{Gateway(deployment).url}/slime?token={TOKEN}&rubric=numbers&run={run}"
    data = manager("shaky", custom_rm_path=None, rm_type="remote_rm", rm_url=url).generate(0)
    async_utils.run(rm_hub._shared_session.close())
    assert data["raw_reward"] == [scripted.REWARDS.get(text, -1) for text in completions(deployment, data)]
    assert deployment.sql("SELECT count(*) FROM rollout_rewards WHERE run = :run", run=run) == [(4,)]
