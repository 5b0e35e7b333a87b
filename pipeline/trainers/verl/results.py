"""Results as verl takes them.

verl shows an estimator a shuffled batch of rewards and group ids, and nothing else. Under gdpo equal rewards
may have unequal advantages, so there a reward also carries its rollout's position, in its last bits.
"""

import math
from collections.abc import Sequence

import numpy as np

from rewardline._pipeline.common.errors import RewardlineError
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.results import GroupResult, RolloutResult
from rewardline._pipeline.trainers import Masked
from rewardline._pipeline.trainers.compatibility import why_masked

_VERLS_OWN_KEYS = ("score", "reward")


def scores_of(one: RolloutResult, rubric: Rubric) -> dict[str, float | None]:
    """`score`, and each component's raw score. Raises Masked, which is how verl is told to drop a rollout."""
    if one.reward is None:
        raise Masked(f"the rollout is masked, so verl leaves it out: {why_masked(one)}")
    renamed = {f"{name}_raw" if name in _VERLS_OWN_KEYS else name: each for name, each in one.scores.items()}
    # verl's headline figure is `acc`, or else the reward, which an expression such as FAPO's has reshaped.
    accuracy = {"acc": one.scores["correct"]} if rubric.reward and "correct" in one.scores else {}
    return {"score": one.reward, **accuracy, **renamed}


def handed_reward(reward: float, position: int, rubric: Rubric) -> float:
    return with_position(reward, position) if rubric.advantage.estimator == "gdpo" else reward


def with_position(reward: float, position: int) -> float:
    """Exact in float32, which verl stores. It moves toward 0, where floats only get denser."""
    stored = np.float32(reward)
    step = float(np.spacing(max(abs(stored), np.float32(1))))
    return float(np.float32(float(stored) - math.copysign(position * step, reward)))


def advantages_of(group: GroupResult, handed: Sequence[float]) -> list[float]:
    """For rewards that were handed over for this group: in any order, and some perhaps twice."""
    assert group.advantages is not None  # the batch is final
    scored = [(at, reward) for at, reward in enumerate(group.rewards) if reward is not None]
    known = {float(np.float32(reward)): group.advantages[at] for at, reward in scored}
    known |= {with_position(reward, at): group.advantages[at] for at, reward in scored}
    try:
        return [known[float(np.float32(reward))] for reward in handed]
    except KeyError as unknown:
        raise RewardlineError(
            f"verl holds the reward {unknown} for group '{group.id}', whose rewards are {group.rewards}; "
            "the estimator needs them as RewardManager gave them"
        ) from None
