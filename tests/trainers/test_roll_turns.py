"""Agents under ROLL's agentic pipeline: its environment managers' rows, its batch and its advantages."""

import os
from itertools import groupby
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from rewardline import ConfigError
from tests.support import agents
from tests.support import scripted_policy as scripted

pytestmark = pytest.mark.trainers


@pytest.fixture(scope="module")
def agentic(tmp_path_factory):
    logs = str(tmp_path_factory.mktemp("roll-logs"))
    with mock.patch.dict(os.environ, ROLL_LOG_DIR=logs), scripted.only_loopback():
        pytest.importorskip("roll.distributed.scheduler.protocol", exc_type=ImportError)
        gem = ["tools", "tools.tool_env_wrapper", "tools.base_tool", "tools.python_code_tool"]
        # For films, environments and their tools, which no test uses.
        with (
            scripted.stand_ins("imageio"),
            scripted.stand_ins("gem", *gem, "utils", "utils.sandbox"),
            scripted.stand_ins("mcp", "types"),
        ):
            import roll.pipeline.agentic.env_manager.step_env_manager  # noqa: F401
            from roll.pipeline.agentic import agentic_pipeline
        yield agentic_pipeline


@pytest.fixture(scope="module")
def deployment(agentic, deploy):
    with deploy("embedded", agents.CONFIG, agents.FUNCTIONS, REWARDLINE_RULE_PROCESSES="1") as deployment:
        deployment.tokenizer = scripted.save_tokenizer(deployment.folder / "model")
        deployment.client()
        yield deployment


def episode(kind, config, tokenizer, number, turns):
    """As an environment manager of that kind hands it over."""
    from roll.pipeline.agentic.env_manager import step_env_manager
    from roll.pipeline.agentic.env_manager.base_env_manager import RolloutCache

    history = [
        {
            "prompt_ids": tokenizer.encode(agents.TOOL if at else "Count."),
            "response_ids": tokenizer.encode(turn + scripted.END),
            "reward": float("nan" if turn == "junk" else turn),
            "state_hash": str(at > 0),
        }
        for at, turn in enumerate(turns)
    ]
    manager = object.__new__(getattr(step_env_manager, kind))
    cache = RolloutCache(env_id=number, group_id=0, tag="count", history=history, step=len(turns))
    vars(manager).update(rollout_cache=cache, pipeline_config=config, tokenizer=tokenizer)
    rows = manager.formulate_rollouts(cache)
    for name, value in ("traj_group_id", "count_0"), ("traj_id", f"count_0_{number}"):
        rows.non_tensor_batch[name] = np.array([value] * len(rows), dtype=object)
    return rows


@pytest.fixture
def step(agentic, deployment, request):
    """Each row's turn, and the advantages of its tokens, by the calls of ROLL's `run` in their order."""
    import torch
    from roll.distributed.scheduler.protocol import DataProto
    from roll.pipeline.agentic.agentic_config import AgenticConfig, RewardNormalizationConfig
    from roll.utils.import_utils import safe_import_class

    tokenizer, made = deployment.tokenizer, []

    def step(rubric, kind="StepEnvManager", batch_size=1, method="identity", **settings):
        with mock.patch.object(AgenticConfig, "__post_init__"):  # which wants GPUs
            config = AgenticConfig(
                sequence_length=24, reward_normalization=RewardNormalizationConfig(method=method)
            )
        vars(config).update({"adv_estimator": "reinforce"} | settings)
        config.actor_train.infer_batch_size = batch_size
        vars(config.actor_train.training_args).update(
            per_device_train_batch_size=1, gradient_accumulation_steps=1
        )
        os.environ["REWARDLINE_RUBRIC"] = rubric
        with mock.patch.object(
            agentic.AgenticPipeline, "__init__", return_value=None
        ):  # which starts workers
            made.append(pipeline := safe_import_class("rewardline.trainers.roll.AgenticPipeline")(config))
        vars(pipeline).update(
            pipeline_config=config, tokenizer=tokenizer, actor_train=SimpleNamespace(dp_size=1)
        )

        batch = DataProto.concat(
            [episode(kind, config, tokenizer, *each) for each in enumerate(agents.EPISODES)]
        )
        batch.reorder(torch.arange(len(batch)).flip(0))
        batch.meta_info = {"global_step": 7}
        batch = agentic.compute_discounted_returns(batch, config.adv_estimator, config.step_reward_gamma)
        batch = pipeline.adjust_batch(batch, mode="copy")
        assert batch.meta_info["metrics"]["rewardline/masked_rate"] == 0.25
        for key in ("old_log_probs", "ref_log_probs"):
            batch.batch[key] = torch.zeros(len(batch), 23)
        batch, _ = agentic.compute_response_level_rewards(batch, config)
        batch, _ = agentic.compute_token_reward(batch, config, mock.Mock())
        rows = agentic.agentic_compute_advantage(
            batch, config.gamma, config.lambd, config.adv_estimator
        ).batch
        found = []
        for ids, mask, advantages in zip(
            rows["input_ids"], rows["response_mask"].bool(), rows["advantages"], strict=True
        ):
            assert not advantages[~mask[1:]].any()
            found.append(
                (
                    tokenizer.decode(ids[mask][:-1]),
                    *(each for each, _ in groupby(advantages[mask[1:]].tolist())),
                )
            )
        return sorted(found)

    with scripted.variables(deployment, request.node.name):
        yield step
    for pipeline in made:
        pipeline._scoring.adapter.close()


def rows(advantages):
    pairs = zip(agents.EPISODES, advantages, strict=True)
    return sorted(row for turns, own in pairs for row in zip(turns, own, strict=False))


@pytest.mark.parametrize("kind", ["StepEnvManager", "TrajEnvManager"])
@pytest.mark.parametrize("rubric", ["by_turn", "paid"])
def test_each_turn_is_a_row_with_its_own_advantage(step, rubric, kind, deployment, request):
    assert step(rubric, kind) == rows(agents.TURN_ADVANTAGES)
    query = "SELECT DISTINCT step, prompt FROM rollout_rewards WHERE run = :run"
    assert deployment.sql(query, run=request.node.name) == [(7, "Count.")]


def test_rows_that_roll_copies_are_not_scored_twice(step):
    found = step("by_turn", batch_size=5)
    assert len(found) == 10 and set(found) == set(rows(agents.TURN_ADVANTAGES))


def test_states_are_rolls_hashes(step):
    assert step("by_state") == rows([[2, 2, 2], [2, -1], [0, 0], [-4]])


def test_a_rubric_without_turn_advantages_gives_every_turn_the_rollouts(step):
    assert step("summed") == rows([[value] * 3 for value in agents.ADVANTAGES])


@pytest.mark.parametrize(
    "setting",
    [{"adv_estimator": "gigpo"}, {"gamma": 0.9}, {"whiten_advantages": True}, {"method": "mean_std"}],
)
def test_a_setting_that_would_change_the_advantages_is_refused(step, setting):
    with pytest.raises(ConfigError, match=next(iter(setting))):
        step("by_turn", **setting)
