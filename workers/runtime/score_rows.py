"""From what a scorer returned to rows of scores. Whatever is not a finite number becomes a failure."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rewardline._pipeline.common.json_values import shortened, to_json
from rewardline._pipeline.components.base import Component
from rewardline._pipeline.rollouts.types import LARGEST_SCORE, Failure, Outcome, Score
from rewardline._pipeline.store.rows.scores import score_row

LONGEST_DETAIL = 32_000


def rows_of(rollout_id: int, name: str, component: Component, outcome: Outcome) -> list[dict[str, Any]]:
    names = list(component.weights(name))
    scores, others = _scores(component, outcome.score)
    if failure := next((score for score in scores if isinstance(score, Failure)), None):
        scores = [failure] * len(names)
    if others and outcome.detail is None:
        outcome = replace(outcome, detail=shortened(to_json(others), LONGEST_DETAIL))
    # One call may fill several outputs, and a sum over rows should count it once.
    free = replace(outcome, tokens=None, cost=None) if len(names) > 1 else outcome
    return [
        score_row(rollout_id, each, score, free if index else outcome)
        for index, (each, score) in enumerate(zip(names, scores, strict=True))
    ]


def _scores(component: Component, found: Score | Mapping[str, Any]) -> tuple[list[Score], dict[str, Any]]:
    """A score for each output, and what else the scorer said."""
    keys = list(component.outputs or ["score"])
    if found is None or isinstance(found, Failure):
        return [found] * len(keys), {}
    if not isinstance(found, Mapping):
        if component.outputs:
            return [Failure("invalid", f"`outputs` needs a dict with {', '.join(keys)}, not {found!r}")], {}
        return [_number(found)], {}
    if not component.outputs and "score" not in found:
        return [Failure("invalid", "got a dict without `score`; name its keys in `outputs`")], dict(found)
    return [_number(found.get(key)) for key in keys], {key: found[key] for key in found if key not in keys}


def _number(value: Any) -> Score:
    if value is None or isinstance(value, Failure):
        return value
    if isinstance(value, int | float) and abs(value) <= LARGEST_SCORE:
        return float(value)
    return Failure("invalid", f"the score should be a finite number, not {value!r}")
