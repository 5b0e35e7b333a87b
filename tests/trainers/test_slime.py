"""slime's own RolloutManager, data source and rollout loop. Only the SGLang server is scripted."""

# ruff: noqa: F811  (fixtures are imported)

import copy
import math

import pytest

from ops.harness.gateway import TOKEN, Gateway
from rewardline import ConfigError
from rewardline._pipeline.trainers import RewardsDown
from rewardline._pipeline.trainers.slime.scoring import scoring
from tests.support import scripted_policy as scripted
from tests.support.slime_run import HOOK, logged, manager, rollout, run, sglang  # noqa: F401

pytestmark = pytest.mark.trainers


@pytest.fixture(scope="module")
def deployment(rollout, deploy):
    with deploy("embedded", scripted.CONFIG, scripted.FUNCTIONS) as deployment:
        deployment.tokenizer = scripted.save_tokenizer(deployment.folder / "model")
        yield deployment
        while scoring.built:
            scoring.built.popitem()[1].adapter.close()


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
