"""For trainers whose groups have a fixed size: they can drop a group, but not one rollout of it."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from rewardline._pipeline.common.errors import RewardsDown
from rewardline._pipeline.rollouts.results import RolloutResult
from rewardline._pipeline.trainers.adapter import TrainerAdapter
from rewardline._pipeline.trainers.compatibility import why_masked
from rewardline._pipeline.trainers.monitoring import STEPS_RUNNING

log = logging.getLogger("rewardline")


def filled_rewards(group: Sequence[RolloutResult]) -> list[float]:
    """For a trainer's logs and filters. A masked rollout has its siblings' mean, so flat stays flat."""
    mean = fmean([one.reward for one in group if one.reward is not None] or [0.0])
    return [mean if one.reward is None else one.reward for one in group]


@dataclass(frozen=True)
class Scored:
    rollouts: list[RolloutResult]
    values: list[float] | None
    """What to train on. None if the group must be dropped."""


class WholeGroups:
    """A masked rollout has the advantage 0. Under output="reward", its group is dropped."""

    def __init__(self, adapter: TrainerAdapter, rollouts_in_a_step: int) -> None:
        self.adapter = adapter
        self._most_dropped, self._dropped = STEPS_RUNNING * rollouts_in_a_step, 0

    async def score(self, group: Mapping[str, Any], step: int | None, split: str) -> Scored:
        [rollouts] = await self.adapter.score_groups_async([group], step=step, split=split)
        values = [self.adapter.value(one) for one in rollouts]
        masked = [one for one in rollouts if one.reward is None]
        kept = not masked or (self.adapter.output == "advantage" and len(masked) < len(rollouts))
        if split == "train":
            # The trainer samples on until its batch is full, so the guard would wait for a step in vain.
            self._dropped = 0 if kept else self._dropped + len(rollouts)
            if self._dropped >= self._most_dropped:
                raise RewardsDown(
                    f"every group has been dropped for {self._dropped} rollouts running, "
                    f"lately for {why_masked(masked[0])}"
                )
        elif masked:
            log.warning(
                "%d rollouts of a %s group have no reward: %s", len(masked), split, why_masked(masked[0])
            )
        return Scored(rollouts, [value or 0.0 for value in values] if kept else None)
