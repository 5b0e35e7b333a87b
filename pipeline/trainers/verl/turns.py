"""Advantages by turn. verl tells an estimator too little to place them, so our trainer modes tell it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from rewardline._pipeline.common.errors import ConfigError
from rewardline._pipeline.rollouts.results import GroupResult
from rewardline._pipeline.trainers.turn_masks import by_row, token_advantages

POSITION_FIELD = "rewardline_position"
"""Among an output's `extra_fields`, where its position in its group is not its session's number."""


@dataclass(frozen=True, order=True)
class OutputPlace:
    position: int
    output: int
    mask: list[int]
    """As generated. Rollout correction may later reject tokens, which would split a turn in two."""


places: ContextVar[Sequence[OutputPlace] | None] = ContextVar("rewardline_places", default=None)
"""One for each row of the batch that is being estimated."""


def place_of(key: str, mask: Any, extra_fields: Mapping[str, Any] | None) -> OutputPlace:
    _, session, output = key.rsplit("_", 2)
    return OutputPlace((extra_fields or {}).get(POSITION_FIELD, int(session)), int(output), mask.tolist())


def spread(group: GroupResult, rows: Sequence[int]) -> dict[int, list[float]]:
    """The advantage of each token of a group's rows."""
    if (known := places.get()) is None:
        raise ConfigError("`advantage.turns` needs trainer.v1.trainer_mode=rewardline_sync")
    assert group.turn_advantages is not None
    sessions = defaultdict(list)
    for row in sorted(rows, key=lambda row: known[row]):
        sessions[known[row].position].append(row)
    found: dict[int, list[float]] = {}
    for position, own in sessions.items():
        masks = [known[row].mask for row in own]
        turns = by_row(group.turn_advantages[position], masks)
        found.update(zip(own, map(token_advantages, turns, masks), strict=True))
    return found
