"""Called by verl's real code. Only Ray, TransferQueue's store, the policy and the GPUs have stand-ins."""

import asyncio
import os
import subprocess
import sys
import uuid
from importlib.util import find_spec
from unittest import mock

import numpy as np
import pytest
import yaml

from ops.harness.deployment import rubric
from ops.harness.gateway import Gateway
from ops.harness.scripted_endpoint import chat, scripted_endpoint
from rewardline import ConfigError, RewardlineError
from rewardline._pipeline.trainers import Masked, RewardsDown
from rewardline._pipeline.trainers.verl import settings
from tests.support.fake_vllm import FakeVllm
from tests.support.models import tiny_reward_model

pytestmark = [
    pytest.mark.trainers,
    pytest.mark.skipif(
        not find_spec("verl"), reason="verl is not installed; see tests/trainers/requirements.txt"
    ),
    pytest.mark.timeout(600),
]

FUNCTIONS = """
def two(completion):
    a, b = completion.split()[:2]
    return {"a": float(a), "b": float(b)}

def first(completion):
    return float(completion.split()[0])
"""
FIRST = {"type": "function", "function": "first"}
TWO = {"type": "function", "function": "two", "outputs": {"a": 1, "b": 1}}
CONFIG = {
    "functions": {"two": "functions.py:two", "first": "functions.py:first"},
    "rubrics": {
        "default": rubric(x=FIRST),
        "gdpo": {"components": {"s": TWO}, "advantage": {"estimator": "gdpo", "convention": "verl"}},
        "neutral": rubric(x=FIRST | {"on_failure": "neutral"}),
        "lenient": rubric(x=FIRST | {"on_failure": 0}),
    },
}
PLAIN = "trainer.v1.trainer_mode=sync"


@pytest.fixture(scope="module")
def run():
    from tests.support import verl_run

    return verl_run


@pytest.fixture
def actor(run):
    from tests.support.verl_cluster import cluster

    with cluster() as make:
        yield make


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return str(tiny_reward_model(tmp_path_factory.mktemp("model")))


@pytest.fixture(scope="module")
def deployment(deploy):
    with deploy("embedded", CONFIG, FUNCTIONS, REWARDLINE_RULE_PROCESSES="1") as deployment:
        deployment.client()
        yield deployment


@pytest.fixture
def run_name():
    return f"run-{uuid.uuid4().hex}"


@pytest.fixture
def configure(run, model, deployment, run_name):
    def configure(*overrides, n=3, on=deployment):
        os.environ.update(on.env)
        return run.configured(
            f"rewardline.config={on.config}",
            f"+rewardline.run={run_name}",
            f"actor_rollout_ref.model.path={model}",
            f"actor_rollout_ref.rollout.n={n}",
            "actor_rollout_ref.actor.ppo_mini_batch_size=2",
            *overrides,
        )

    with mock.patch.dict(os.environ):
        yield configure
    while settings.shared_adapter.built:
        settings.shared_adapter.built.popitem()[1].close()


@pytest.fixture
def recorded(deployment, run_name):
    def recorded(columns):
        query = f"SELECT {columns} FROM rollout_rewards WHERE run = :run ORDER BY split, step, completion"
        return deployment.sql(query, run=run_name)

    return recorded


@pytest.mark.parametrize("mode", ["sync", "rewardline_sync", "rewardline_colocate_async"])
def test_gdpo_is_verls_own_gdpo(mode, run, actor, configure):
    import torch
    from verl.trainer.ppo.core_algos import compute_gdpo_outcome_advantage

    # The first two have the same total and the same length, but not the same advantage.
    groups = [["1 0", "0 1", "1 3 long"], ["2 2", "2 0 longer", "0 0"]]
    config = configure("+rewardline.rubric=gdpo", f"trainer.v1.trainer_mode={mode}")
    config.trainer.v1.colocate_async.num_warmup_batches = 0
    [ours] = run.fit(actor, config, [run.row(*each) for each in groups]).advantages

    texts = [text for each in groups for text in each]
    mask = torch.tensor([[1] * len(text) + [0] * (10 - len(text)) for text in texts])
    a, b = np.array([text.split()[:2] for text in texts], dtype=float).T
    theirs, _ = compute_gdpo_outcome_advantage(
        torch.zeros(6, 10),
        mask,
        np.array(list("pppqqq")),
        config={"gdpo_reward_keys": ["a", "b"]},
        non_tensor_batch={"a": a, "b": b},
        batch={"prompts": mask[:, :1], "attention_mask": torch.cat([mask[:, :1], mask], dim=1)},
    )
    assert ours == pytest.approx(dict(zip(texts, theirs[:, 0].tolist(), strict=True)), abs=1e-5)
    assert abs(ours["1 0"] - ours["0 1"]) > 0.1


@pytest.mark.parametrize("mode", ["sync", "rewardline_sync"])
def test_masked_and_dropped_rollouts_and_padding(mode, run, actor, configure, recorded):
    rows = [run.row("1", "junk", "5"), run.row(run.DROPPED, "7", run.DROPPED), run.row("aside|2", "4", "9")]
    seen = run.fit(actor, configure(f"trainer.v1.trainer_mode={mode}"), rows)
    assert seen.advantages == [{"1": -2, "5": 2, "7": 0, "aside": -3, "2": -3, "4": -1, "9": 4}]
    assert seen.padding == [0] * 5
    assert [
        each for each in recorded("completion, advantage, mask, step, prompt, reference") if each[0] == "5"
    ] == [("5", 2, 1, 1, "What is 2 + 2?", "4")]
    assert recorded("mask").count((0,)) == 3


def test_sizes_validation_and_the_logger(run, actor, configure, recorded):
    train = [run.row("1", "3", __rollout_n__=2), run.row("2", "4", "6", "8", "junk", __rollout_n__=5)]
    seen = run.fit(actor, configure(), train, validation=[run.row("10"), run.row("20")])
    assert seen.advantages == [{"1": -1, "3": 1, "2": -3, "4": -1, "6": 1, "8": 3}]
    assert recorded("split, step, mask") == [("test", 0, 1)] * 2 + [("train", 1, 1)] * 6 + [("train", 1, 0)]
    assert seen.logged["rewardline/x/mean"] == 4
    assert seen.logged["rewardline/x/failure_rate"] == pytest.approx(1 / 7)
    assert seen.logged["rewardline/wait_seconds"] > 0
    assert seen.logged["val-aux/rewardline/x/mean"] == seen.logged["val-aux/math/x/mean@1"] == 15


def test_verls_grpo_on_our_rewards_and_the_datasets_split(run, actor, configure, recorded):
    held_out = run.row("10", extra_info={"says": ["10"], "split": "test"})
    config = configure(PLAIN, "algorithm.adv_estimator=grpo")
    seen = run.fit(actor, config, [run.row("1", "2", "3"), run.row("4", "junk", "4.0")], [held_out])
    assert seen.advantages == [pytest.approx({"1": -1, "2": 0, "3": 1, "4": 0, "4.0": 0}, abs=1e-5)]
    assert recorded("split, completion, reward")[0] == ("test", "10", 10)


def test_a_rubric_that_needs_siblings_does_not_wait_for_a_dropped_one(run, actor, configure):
    rows = [run.row("1", "junk", "5", run.DROPPED), run.row("2", "x|4", run.DROPPED, run.DROPPED)]
    seen = run.fit(actor, configure("+rewardline.rubric=neutral", n=4), rows)
    assert seen.advantages == [{"1": -2, "junk": 0, "5": 2, "2": -1, "x": 1, "4": 1}]


def test_groups_that_verl_filters_out_stay_out_of_the_batch(run, actor, configure):
    filtering = "algorithm.filter_groups.enable=true", "algorithm.filter_groups.metric=s.a"
    rows = [run.row("1 0", "1 5"), run.row("0 0", "1 0")]
    [found] = run.fit(actor, configure("+rewardline.rubric=gdpo", *filtering, n=2), rows).advantages
    # Twice the second group: 12 tokens, whitened.
    assert found == pytest.approx({"0 0": -((11 / 12) ** 0.5), "1 0": (11 / 12) ** 0.5})


def test_through_a_gateway(run, actor, configure, deployment):
    url = Gateway(deployment).url
    config = configure("rewardline.config=null", f"+rewardline.url={url}", n=2)
    assert run.fit(actor, config, [run.row("1", "3")]).advantages == [{"1": -1, "3": 1}]


def test_routing_by_data_source(run, actor, configure):
    routes = "+rewardline.rubric_field=data_source", "+rewardline.rubric={math: default, chat: lenient}"
    seen = run.fit(actor, configure(*routes, n=2), [run.row("1", "junk"), run.row("4", "no", source="chat")])
    assert seen.advantages == [{"1": 0, "4": 2, "no": -2}]
    with pytest.raises(RewardlineError, match="no rubric is for `data_source` 'code'"):
        run.fit(actor, configure(*routes, n=2), [run.row("1", "2"), run.row("1", "2", source="code")])


@pytest.mark.parametrize(
    ("mode", "name"),
    [("sync", "lenient"), ("rewardline_sync", "lenient"), ("rewardline_colocate_async", "default")],
)
def test_a_dead_reward_stops_the_run(mode, name, run, actor, configure):
    config = configure(
        f"trainer.v1.trainer_mode={mode}", f"+rewardline.rubric={name}", "trainer.total_training_steps=9"
    )
    with pytest.raises(RewardsDown, match="every rollout has failed"):
        run.fit(actor, config, [run.row("a", "b", "c"), run.row("d", "e", "f")])


def reward(manager, tokenizer, text, **columns):
    """One call, as verl's agent loop makes it."""
    import torch
    from verl import DataProto

    ids = torch.tensor([tokenizer.encode(text, add_special_tokens=False)])
    tensors = {"responses": ids, "attention_mask": torch.ones_like(ids)}
    data = DataProto.from_dict(tensors, {name: np.array([value]) for name, value in columns.items()})
    return manager.loop.run_until_complete(manager.run_single(data))


def load(config):
    from verl.trainer.ppo.reward import load_reward_manager

    from tests.support.models import byte_tokenizer

    asyncio.set_event_loop(asyncio.new_event_loop())
    tokenizer = byte_tokenizer()
    return load_reward_manager(config, tokenizer), tokenizer


def test_a_resume_under_the_same_uid(run, configure):
    import torch
    from verl.trainer.ppo.core_algos import get_adv_estimator_fn

    config = configure(PLAIN, n=2)
    # Group b is generated anew after each of two resumes. Group a was finished in the checkpoint.
    lives = [
        [("a", 4, 0, "1"), ("a", 4, 1, "3"), ("b", 4, 0, "100")],
        [("b", 5, 0, "200"), ("b", 5, 1, "300")],
        [("b", 5, 1, "10"), ("b", 5, 0, "20")],
    ]
    for life in lives:
        for uid, step, session, text in life:
            settings.shared_adapter.built.clear()  # as another actor, with a client of its own
            manager, tokenizer = load(config)
            reward(manager, tokenizer, text, **run.row(), uid=uid, global_steps=step, session_id=session)
            manager._adapter.close()
    settings.shared_adapter.built.clear()

    def estimate(rewards, uids):
        arguments = {
            "response_mask": torch.ones(len(uids), 1),
            "index": list(uids),
            "config": config.algorithm,
        }
        found, _ = get_adv_estimator_fn("rewardline")(
            token_level_rewards=torch.tensor([rewards]).T, **arguments
        )
        return found[:, 0].tolist()

    assert estimate([10.0, 3, 20, 1], "baba") == [-5, 1, 5, -1]
    with pytest.raises(RewardlineError, match=r"verl holds the reward 300\.0"):
        estimate([300.0, 20], "bb")
    with pytest.raises(ConfigError, match="has no group 'c'"):
        estimate([1.0], "c")


def test_compute_score_under_verls_own_manager(run, configure, deployment):
    config = configure(
        "reward.reward_manager.source=register",
        "reward.reward_manager.name=naive",
        "reward.custom_reward_function.path=pkg://rewardline.trainers.verl",
        f"+reward.custom_reward_function.reward_kwargs.config={deployment.config}",
    )
    manager, tokenizer = load(config)
    assert reward(manager, tokenizer, "3", **run.row()) == {
        "reward_score": 3,
        "reward_extra_info": {"score": 3, "x": 3},
    }
    with pytest.raises(Masked, match="x: crash"):
        reward(manager, tokenizer, "junk", **run.row())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("+rewardline.rubric=gdpo algorithm.adv_estimator=grpo", "GRPO.*algorithm.adv_estimator=rewardline"),
        ("+rewardline.rubric=gdpo algorithm.filter_groups.enable=true", "filter on `score`"),
        ("algorithm.use_kl_in_reward=true", "would ignore that penalty"),
        ("reward.reward_model.enable=true", "in place of the rubric"),
        ("trainer.use_v1=false algorithm.adv_estimator=grpo", "has no mask"),
        ("+rewardline.rubrik=gdpo", "has no option 'rubrik'"),
    ],
)
def test_refusals(overrides, message, configure):
    with pytest.raises(ConfigError, match=message):
        load(configure(*overrides.split()))


FAPO_ROLLOUTS = [r"\boxed{5}", r"Sound. \boxed{4}", r"Lucky. \boxed{4}", r"Garbled. \boxed{4}"]


def test_fapo_with_a_standalone_model(run, actor, configure, deploy):
    def judge(call):
        return chat(
            "Hm." if "Garbled" in call.text else r"\boxed{0}" if "Lucky" in call.text else r"\boxed{-1}"
        )

    with (
        scripted_endpoint() as server,
        deploy("embedded", {}, OPENAI_API_BASE=server.url, REWARDLINE_RULE_PROCESSES="1") as deployment,
    ):
        server.answer = judge
        config = configure(f"rewardline.config={run.configured().rewardline.config}", n=4, on=deployment)
        seen = run.fit(actor, config, [run.row(*FAPO_ROLLOUTS)], [run.row(r"Lucky, held out. \boxed{4}")])
    assert seen.advantages == [pytest.approx(dict(zip(FAPO_ROLLOUTS, [-1, 1, 0], strict=False)), abs=1e-3)]
    assert seen.logged["val-core/math/acc/mean@1"] == seen.logged["val-aux/math/reward/mean@1"] == 1
    assert not any("held out" in call.text for call in server.calls)


def test_fapo_with_a_colocated_model(run, actor, configure, deploy, model, tmp_path):
    from rewardline import Client

    shipped, vllm = yaml.safe_load((run.EXAMPLE / "colocated.yaml").read_text()), FakeVllm(tmp_path)
    shipped["models"]["genrm"].update(path=model, python=vllm.python)
    vllm.set(replies={"Sound": r"\boxed{-1}", "Lucky": r"\boxed{0}"})
    lend, gpu_at_loans = Client.lend_gpu, []

    with deploy("embedded", shipped, REWARDLINE_RULE_PROCESSES="1") as deployment:
        with pytest.raises(ConfigError, match="nothing would lend it the GPU"):
            load(configure(PLAIN, on=deployment))
        gpu = []

        def noted(*arguments):
            gpu_at_loans.append(gpu[-1])
            return lend(*arguments)

        with mock.patch.object(Client, "lend_gpu", noted):
            config = configure(n=4, on=deployment)
            seen = run.fit(actor, config, [run.row(*FAPO_ROLLOUTS)], [run.row(r"\boxed{4}")], gpu)
        assert deployment.sql("SELECT state FROM model_servers") == [("free",)]
    assert seen.advantages == [pytest.approx(dict(zip(FAPO_ROLLOUTS, [-1, 1, 0], strict=False)), abs=1e-3)]
    assert gpu_at_loans == ["free", "free"]
    assert seen.logged["val-aux/math/correct/mean@1"] == 1
    assert seen.logged["rewardline/masked_rate"] == 0.25


def test_the_shipped_file_passes_verls_checks_and_loads_the_modes(run):
    from verl.utils.config import validate_config

    config = run.configured()
    validate_config(config, use_reference_policy=False, use_critic=False)
    look = (
        "from verl.trainer.ppo.v1 import get_trainer_cls\n"
        "from verl.trainer.ppo.core_algos import get_adv_estimator_fn\n"
        f"get_trainer_cls('{config.trainer.v1.trainer_mode}'), get_adv_estimator_fn('rewardline')"
    )
    variables = os.environ | dict(config.ray_kwargs.ray_init.runtime_env.env_vars)
    done = subprocess.run([sys.executable, "-c", look], env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
