"""Scores as rows, and back."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection, select

from rewardline._pipeline.common.json_values import sanitize_text
from rewardline._pipeline.components.base import RuleComponent
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.types import Failure, Outcome, Score, TurnScores
from rewardline._pipeline.store.db.dialects import in_ids
from rewardline._pipeline.store.db.tables import scores

LONGEST_ERROR = 500

SCORE_COLUMNS = scores.c["rollout_id", "component", "score", "error_kind", "error"]
_SCORES = select(*SCORE_COLUMNS).where(in_ids(scores.c.rollout_id))
_DETAILS = select(*scores.c["rollout_id", "component", "detail"]).where(
    in_ids(scores.c.rollout_id), scores.c.detail.is_not(None)
)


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


def load_details(connection: Connection, rubrics: Mapping[int, Rubric]) -> dict[int, dict[str, Any]]:
    """By rollout and score. The other keys of a function's dict are a dict again, and all else is text."""
    found: dict[int, dict[str, Any]] = {id: dict.fromkeys(rubric.weights) for id, rubric in rubrics.items()}
    for rollout_id, name, detail in connection.execute(_DETAILS, {"ids": rubrics}).all() if rubrics else ():
        component = rubrics[rollout_id].source_of(name)
        found[rollout_id][name] = detail
        if isinstance(component, RuleComponent) and component.takes_outputs:
            with suppress(ValueError):  # a traceback, or JSON that was too long to keep whole
                found[rollout_id][name] = json.loads(detail)
    return found


def by_rollout(rows: Iterable[Sequence[Any]]) -> dict[int, dict[str, Score]]:
    """From rows of SCORE_COLUMNS."""
    found: dict[int, dict[str, Score]] = defaultdict(dict)
    for rollout_id, component, score, kind, error in rows:
        found[rollout_id][component] = Failure(kind, error.removeprefix(f"{kind}: ")) if kind else score
    return found
