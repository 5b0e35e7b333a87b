"""The guard against training on nothing, and the figures for a logger."""

import pickle

import pytest

from rewardline import RolloutResult
from rewardline._pipeline.trainers import RewardsDown
from rewardline._pipeline.trainers.monitoring import FEWEST_TRIES, FailureGuard, RunningMeans

DOWN = "unavailable: no answer"
GOOD = RolloutResult(reward=1.5, scores={"rule": 1, "judge": 0.5}, errors={"rule": None, "judge": None})
GATED = RolloutResult(reward=0, scores={"rule": 0, "judge": None}, errors={"rule": None, "judge": None})
MASKED = RolloutResult(reward=None, scores={"rule": 1, "judge": None}, errors={"rule": None, "judge": DOWN})
AS_A_NUMBER = RolloutResult(**vars(MASKED) | {"reward": 1})


@pytest.mark.parametrize("failed", [MASKED, AS_A_NUMBER])
def test_three_whole_steps_of_failure_stop_the_trainer(failed):
    guard = FailureGuard()
    for step, results in enumerate([[failed], [failed], [failed, GOOD, failed], [failed], [failed]]):
        guard.see(results, step, whole_step=True)
    with pytest.raises(RewardsDown, match=f"every rollout has failed for 3 steps running.*{DOWN}"):
        pickle.loads(pickle.dumps(guard)).see([failed], 5, whole_step=True)


def test_a_step_that_comes_in_pieces_is_over_when_the_next_begins():
    guard = FailureGuard()
    for step in (0, 0, 1, 1, 2, 2):
        guard.see([MASKED], step, whole_step=False)
    with pytest.raises(RewardsDown):
        guard.see([MASKED], 3, whole_step=False)
    guard.see([GOOD, MASKED], 3, whole_step=False)


def test_without_steps_rollouts_are_counted():
    guard = FailureGuard(rollouts_in_a_step=2)
    guard.see([MASKED] * 5, None, whole_step=False)
    with pytest.raises(RewardsDown, match="6 times running"):
        guard.see([MASKED], None, whole_step=False)


def test_a_dead_judge_behind_a_gate_is_noticed_once_it_has_had_enough_tries():
    guard = FailureGuard()
    for step in range(FEWEST_TRIES - 1):
        guard.see([GATED, MASKED], step, whole_step=True)
    with pytest.raises(RewardsDown, match="`judge` has failed"):
        guard.see([GATED, MASKED], FEWEST_TRIES, whole_step=True)


def test_a_summary_leaves_what_is_missing_out_of_its_means_and_starts_afresh():
    summary = RunningMeans()
    summary.see([GOOD, GATED], waited=1)
    summary.see([MASKED, MASKED], waited=3)
    assert summary.take("r/") == {
        "r/wait_seconds": 2,
        "r/reward": 0.75,
        "r/masked_rate": 0.5,
        "r/failure_rate": 0.5,
        "r/rule/mean": 0.75,
        "r/rule/failure_rate": 0,
        "r/judge/mean": 0.5,
        "r/judge/failure_rate": 0.5,
    }
    assert summary.take("r/") == {}
