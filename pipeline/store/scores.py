"""Scores as rows, and back."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, select

from pipeline.plain import storable
from pipeline.store.tables import scores
from pipeline.vocabulary import Failure, Outcome, Score

LONGEST_ERROR = 500


def score_row(
    rollout_id: int, component: str, score: Score, evidence: Outcome | None = None
) -> dict[str, Any]:
    failure = score if isinstance(score, Failure) else None
    evidence = evidence or Outcome(score)
    return {
        "rollout_id": rollout_id,
        "component": component,
        "score": None if failure else score,
        "error_kind": failure and failure.kind,
        "error": failure and storable(str(failure)[:LONGEST_ERROR]),
        "detail": evidence.detail and storable(evidence.detail),
        "fingerprint": evidence.fingerprint,
        "tokens": evidence.tokens,
        "cost": evidence.cost,
        "latency": evidence.latency,
    }


def load_scores(connection: Connection, rollout_ids: Collection[int]) -> dict[int, dict[str, Score]]:
    found: dict[int, dict[str, Score]] = defaultdict(dict)
    ids = list(rollout_ids)
    query = select(*scores.c["rollout_id", "component", "score", "error_kind", "error"])
    for start in range(0, len(ids), 10_000):  # both databases limit a statement's parameters
        rows = connection.execute(query.where(scores.c.rollout_id.in_(ids[start : start + 10_000]))).all()
        for rollout_id, component, score, kind, error in rows:
            found[rollout_id][component] = Failure(kind, error.removeprefix(f"{kind}: ")) if kind else score
    return found
