"""Fixtures around slime's own RolloutManager. They need a `deployment` with a tokenizer."""

import json
import threading
from argparse import Namespace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import scripted_policy as scripted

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
