"""From a group's raw scores to its rewards: failure policies, then weights or the expression."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self, cast

from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.results import Status
from rewardline._pipeline.rollouts.templates import ExpressionError, evaluate, nested
from rewardline._pipeline.rollouts.text import variables
from rewardline._pipeline.rollouts.types import LARGEST_SCORE, Failure, Rollout, Score


@dataclass(frozen=True)
class Rewards:
    totals: list[float | None]
    """None where the rollout is masked."""
    values: list[dict[str, float]]
    """For each rollout, the components that count, after `on_failure`."""
    errors: list[Failure | None]
    status: Status
    weights: Mapping[str, float]
    """At the group's step."""

    @classmethod
    def all_failed(cls, rubric: Rubric, size: int, failure: Failure) -> Self:
        return cls([None] * size, [{}] * size, [failure] * size, "failed", dict.fromkeys(rubric.weights, 0.0))


def rewards_of(
    rubric: Rubric, scores: Sequence[Mapping[str, Score]], rollouts: Sequence[Rollout | None], step: int
) -> Rewards:
    """`rollouts` are read only by a `reward` expression."""
    try:
        weights = rubric.weights_at(step)
    except ExpressionError as error:
        return Rewards.all_failed(rubric, len(scores), Failure("invalid", f"weight: {error}"))
    errors: list[Failure | None] = [None] * len(scores)
    if rubric.reward is None and all(type(score) is float for row in scores for score in row.values()):
        values = cast(list[dict[str, float]], list(scores))  # as in most groups, no policy has a part
        sums = [_weighted_sum(weights, row) if row else None for row in values]
        return Rewards(sums, values, errors, "done" if scores else "failed", weights)
    masked = {position for position, row in enumerate(scores) if "mask" in _policies(rubric, row).values()}
    # Masking a rollout takes it out of the means that `neutral` uses, so go on until none is added.
    while True:
        values, without_mean = _after_policies(rubric, scores, masked)
        if without_mean:
            masked |= without_mean
            continue
        totals = [_total(rubric, weights, *pair) for pair in zip(values, rollouts, strict=True)]
        broken = {position: total for position, total in enumerate(totals) if isinstance(total, Failure)}
        if not broken:
            break
        masked |= broken.keys()
        errors = [broken.get(position, error) for position, error in enumerate(errors)]

    failed = masked or any(isinstance(score, Failure) for row in scores for score in row.values())
    status: Status = "failed" if len(masked) == len(scores) else "partial" if failed else "done"
    return Rewards(
        [total if isinstance(total, float) else None for total in totals], values, errors, status, weights
    )


def _policies(rubric: Rubric, row: Mapping[str, Score]) -> dict[str, str | float]:
    return {
        name: rubric.source_of(name).policy(score.kind)
        for name, score in row.items()
        if isinstance(score, Failure)
    }


def _after_policies(
    rubric: Rubric, scores: Sequence[Mapping[str, Score]], masked: set[int]
) -> tuple[list[dict[str, float]], set[int]]:
    values: list[dict[str, float]] = [{} for _ in scores]
    neutral: dict[str, list[int]] = {}
    for position, row in enumerate(scores):
        if position in masked:
            continue
        for name, value in {**row, **_policies(rubric, row)}.items():
            if isinstance(value, int | float):
                values[position][name] = float(value)
            elif value == "neutral":
                neutral.setdefault(name, []).append(position)
    without_mean: set[int] = set()
    for name, positions in neutral.items():
        if known := [row[name] for row in values if name in row]:
            for position in positions:
                values[position][name] = math.fsum(known) / len(known)
        else:
            without_mean.update(positions)
    return values, without_mean


def _weighted_sum(weights: Mapping[str, float], values: Mapping[str, float]) -> float:
    return math.fsum([weights[name] * value for name, value in values.items()])


def _total(
    rubric: Rubric, weights: Mapping[str, float], values: Mapping[str, float], rollout: Rollout | None
) -> Score:
    if not values:
        return None
    if rubric.reward is None:
        return _weighted_sum(weights, values)
    assert rollout is not None
    names = variables(rollout, "full") | nested(dict.fromkeys(rubric.weights, 0.0) | dict(values))
    try:
        total = evaluate(rubric.reward, names)
    except ExpressionError as error:
        return Failure("invalid", f"reward: {error}")
    if not isinstance(total, int | float) or not abs(total) <= LARGEST_SCORE:
        return Failure("invalid", f"reward: gave a {type(total).__name__} that is not a finite number")
    return float(total)
