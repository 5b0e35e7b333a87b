"""Scores as rows, and back."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from sqlalchemy import Connection, select

from rewardline._pipeline.common.json_values import sanitize_text
from rewardline._pipeline.rollouts.types import Failure, Outcome, Score, TurnScores
from rewardline._pipeline.store.db.dialects import in_ids
from rewardline._pipeline.store.db.tables import scores

LONGEST_ERROR = 500

SCORE_COLUMNS = scores.c["rollout_id", "component", "score", "error_kind", "error"]
_SCORES = select(*SCORE_COLUMNS).where(in_ids(scores.c.rollout_id))


def score_row(
    rollout_id: int,
    component: str,
    score: Score,
    evidence: Outcome | None = None,
    turn_scores: TurnScores | None = None,
) -> dict[str, Any]:
    failure = score if isinstance(score, Failure) else None
    evidence = evidence or Outcome(score)
    return {
        "rollout_id": rollout_id,
        "component": component,
        "score": None if failure else score,
        "error_kind": failure and failure.kind,
        "error": failure and sanitize_text(str(failure)[:LONGEST_ERROR]),
        "detail": evidence.detail and sanitize_text(evidence.detail),
        "fingerprint": evidence.fingerprint,
        "source": evidence.source,
        "tokens": evidence.tokens,
        "cost": evidence.cost,
        "latency": evidence.latency,
        "turn_scores": turn_scores,
        "wait_seconds": None,
        "work_seconds": None,
    }


def load_scores(connection: Connection, rollout_ids: Collection[int]) -> dict[int, dict[str, Score]]:
    return by_rollout(connection.execute(_SCORES, {"ids": rollout_ids}).all() if rollout_ids else [])


def by_rollout(rows: Iterable[Sequence[Any]]) -> dict[int, dict[str, Score]]:
    """From rows of SCORE_COLUMNS."""
    found: dict[int, dict[str, Score]] = defaultdict(dict)
    for rollout_id, component, score, kind, error in rows:
        found[rollout_id][component] = Failure(kind, error.removeprefix(f"{kind}: ")) if kind else score
    return found
