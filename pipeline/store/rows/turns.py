"""Scores and results by turn as rows, and back. A row holds all the turns of a rollout."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, select

from rewardline._pipeline.rollouts.types import TurnScores
from rewardline._pipeline.scoring.turn_advantages import TurnResult, turn_advantages
from rewardline._pipeline.store.db.dialects import in_ids
from rewardline._pipeline.store.db.tables import scores, turn_results

_SCORES = select(*scores.c["rollout_id", "component", "turn_scores"]).where(
    in_ids(scores.c.rollout_id), scores.c.turn_scores.is_not(None)
)
_RESULTS = select(turn_results).where(in_ids(turn_results.c.member_id))


@dataclass(frozen=True)
class StoredTurns:
    episode_weight: float
    turns: list[TurnResult]

    def advantages(self, of_rollout: float) -> list[float]:
        return turn_advantages(self.episode_weight, of_rollout, self.turns)

    def row(self, member_id: int, position: int) -> dict[str, Any]:
        return {"member_id": member_id, "position": position, **vars(self)}


def load_turn_scores(
    connection: Connection, rollout_ids: Collection[int]
) -> dict[int, dict[str, TurnScores]]:
    """By rollout and score. One that failed, or was not asked for, is left out."""
    found: dict[int, dict[str, TurnScores]] = defaultdict(dict)
    if rollout_ids:
        for rollout_id, name, by_turn in connection.execute(_SCORES, {"ids": rollout_ids}).all():
            found[rollout_id][name] = by_turn
    return found


def load_turns(connection: Connection, member_ids: Collection[int]) -> dict[tuple[int, int], StoredTurns]:
    """By member and position."""
    rows = connection.execute(_RESULTS, {"ids": member_ids}).all() if member_ids else []
    return {
        (row.member_id, row.position): StoredTurns(row.episode_weight, list(map(TurnResult._make, row.turns)))
        for row in rows
    }
