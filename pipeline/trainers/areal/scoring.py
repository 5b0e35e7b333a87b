"""AReaL runs a group's episodes side by side on one event loop. Here they meet, and are scored together."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

from rewardline._pipeline.common.errors import ConfigError, RewardlineError
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.trainers import TrainerAdapter, TrainerCapabilities
from rewardline._pipeline.trainers.group_fields import joined
from rewardline._pipeline.trainers.per_process import PerProcess
from rewardline._pipeline.trainers.whole_groups import Scored, WholeGroups

_AREAL = TrainerCapabilities(
    "AReaL", holds="group", masks=True, for_turns="use TurnWorkflow", package="areal"
)
_BY_TURN = replace(_AREAL, turns="advantages")
_LEAVE_ADVANTAGES_ALONE = {
    "reward_norm": None,
    "adv_norm": None,
    "reward_bias": 0,
    "reward_scaling": 1,
    "overlong_reward_penalty": False,
}
_LEAVE_TURNS_ALONE = {"discount": 1, "gae_lambda": 1, "mask_no_eos_with_zero": False}


class ArealScoring:
    """One for a process, since AReaL builds a workflow anew for each prompt."""

    def __init__(self, rollouts_in_a_step: int, by_turn: bool = False, **options: Any) -> None:
        self._needed = _LEAVE_ADVANTAGES_ALONE | (_LEAVE_TURNS_ALONE if by_turn else {})
        self.adapter = TrainerAdapter(_BY_TURN if by_turn else _AREAL, **options, connect=False)
        self.groups = WholeGroups(self.adapter, rollouts_in_a_step)
        self.stopped: RewardlineError | None = None

    def check(self, actor: Any) -> None:
        for key, needed in self._needed.items():
            if self.adapter.output == "advantage" and getattr(actor, key) != needed:
                word = str(needed).lower().replace("none", "null")
                raise ConfigError(f"actor.{key}: would change our advantages; set it to {word}")

    def fields(self, row: Mapping[str, Any]) -> dict[str, Any]:
        return self.adapter.fields(row, "answer", skip=["messages"])

    def rubric_for(self, row: Mapping[str, Any]) -> Rubric:
        return self.adapter.rubrics[self.fields(row)["rubric"]]


class GroupBarrier:
    """The episodes of one task. They are counted, since `n_samples` of the workflow's `gconfig` need not be
    the size of its groups: evaluation has its own."""

    def __init__(self, scoring: ArealScoring, task_id: int | None, step: int, split: str) -> None:
        self._scoring, self._step, self.split = scoring, step, split
        # Each rank counts its tasks from 0.
        self._id = f"{task_id}-{secrets.token_hex(6)}"
        self._rollouts: list[Mapping[str, Any] | None] = []
        self._over = asyncio.Event()
        self.scored: Scored | None = None

    def join(self) -> int:
        self._rollouts.append(None)
        return len(self._rollouts) - 1

    def require_siblings(self, sample_idx: int | None) -> None:
        """Where AReaL numbers a group's episodes, a number past our count shows that some never came."""
        adapter = self._scoring.adapter
        if (sample_idx or 0) >= len(self._rollouts) and any(map(adapter.waits_for_group, adapter.rubrics)):
            raise ConfigError(
                f"episode {sample_idx} of an AReaL group came without its siblings; a workflow around ours "
                "must call it at once, and with the same `data` object"
            )

    def end(self) -> None:
        """An episode that ends early, by an error, must not leave its siblings waiting."""
        self._over.set()

    async def score(self, position: int, row: Mapping[str, Any], rollout: Mapping[str, Any]) -> bool:
        """Waits until `scored` is set or the barrier has ended. True for the last to come, which submits."""
        self._rollouts[position] = rollout
        if self._over.is_set() or None in self._rollouts:
            await self._over.wait()
            return False
        group = self._scoring.fields(row) | {"id": self._id}
        group |= joined(self._scoring.adapter.rubrics[group["rubric"]], list(filter(None, self._rollouts)))
        self.scored = await self._scoring.groups.score(group, self._step, self.split)
        self.end()
        return True


class GroupBarriers:
    """One for a workflow."""

    def __init__(self, scoring: ArealScoring) -> None:
        self._scoring = scoring
        self._open: dict[tuple[int | None, str, int], GroupBarrier] = {}

    @asynccontextmanager
    async def attend(self, context: Any, row: Any, step: int) -> AsyncIterator[tuple[GroupBarrier, int]]:
        """An episode's group, and its position there."""
        split = "validation" if context.is_eval else "train"
        key = context.task_id, split, id(row)  # not the whole context, whose `sample_idx` is each one's own
        if key not in self._open:
            self._open[key] = GroupBarrier(self._scoring, context.task_id, step, split)
        barrier = self._open[key]
        position = barrier.join()
        try:
            await asyncio.sleep(0)  # the siblings were started with this one, and join now
            self._open.pop(key, None)
            barrier.require_siblings(getattr(context, "sample_idx", None))
            yield barrier, position
        finally:
            barrier.end()


scoring = PerProcess(ArealScoring)
