"""From what a scorer returned to rows of scores. Whatever is not a finite number becomes a failure."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from rewardline._pipeline.common.json_values import shortened, to_json
from rewardline._pipeline.components.base import Component
from rewardline._pipeline.rollouts.types import LARGEST_SCORE, Failure, Outcome, Score, TurnScores
from rewardline._pipeline.store.rows.scores import score_row

LONGEST_DETAIL = 32_000


def rows_of(
    rollout_id: int, name: str, component: Component, outcome: Outcome, turns: int = 0
) -> list[dict[str, Any]]:
    """`turns` is how many the rollout has. It matters only under `scope: turn`."""
    names = list(component.weights(name))
    values, others = _values(component, outcome.score)
    scores = [
        _by_turn(component, each, turns) if component.per_turn else (_number(each), None) for each in values
    ]
    if failure := next((score for score, _ in scores if isinstance(score, Failure)), None):
        scores = [(failure, None)] * len(names)
    if others and outcome.detail is None:
        outcome = replace(outcome, detail=shortened(to_json(others), LONGEST_DETAIL))
    # One call may fill several outputs, and a sum over rows should count it once.
    free = replace(outcome, tokens=None, cost=None) if len(names) > 1 else outcome
    return [
        score_row(rollout_id, each, score, free if index else outcome, by_turn)
        for index, (each, (score, by_turn)) in enumerate(zip(names, scores, strict=True))
    ]


def _values(
    component: Component, found: Score | Sequence[Score] | Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """A value for each output, and what else the scorer said."""
    keys = list(component.outputs or ["score"])
    if found is None or isinstance(found, Failure):
        return [found] * len(keys), {}
    if not isinstance(found, Mapping):
        if component.outputs:
            return [
                Failure("invalid", f"`outputs` needs a dict with {', '.join(keys)}, not {found!r:.200}")
            ], {}
        return [found], {}
    if not component.outputs and "score" not in found:
        return [Failure("invalid", "got a dict without `score`; name its keys in `outputs`")], dict(found)
    return [found.get(key) for key in keys], {key: found[key] for key in found if key not in keys}


def _by_turn(component: Component, found: Any, turns: int) -> tuple[Score, TurnScores | None]:
    if found is None or isinstance(found, Failure):
        return found, None
    if not isinstance(found, list | tuple):
        problem = f"`scope: turn` needs a list with a score for each turn, not {found!r:.200}"
        return Failure("invalid", problem), None
    if len(found) != turns:
        return Failure("invalid", f"got {len(found)} scores for {turns} turns"), None
    by_turn: TurnScores = []
    for number, score in enumerate(map(_number, found), 1):
        if isinstance(score, Failure):  # every earlier turn's return would hold it
            return Failure(score.kind, f"turn {number}: {score.message}"), None
        by_turn.append(score)
    return _number(component.reduced(by_turn)), by_turn


def _number(value: Any) -> Score:
    if value is None or isinstance(value, Failure):
        return value
    if isinstance(value, int | float) and abs(value) <= LARGEST_SCORE:
        return float(value)
    return Failure("invalid", f"the score should be a finite number, not {value!r}")
