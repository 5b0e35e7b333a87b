"""From rewards to advantages: a step within each group, then an optional one across the batch.

Many groups are compared at once, as the rows of a matrix. Rows are never padded, so a group's
advantages are the same to the last bit whichever groups are beside it.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rewardline._pipeline.config.advantage import AdvantageOptions

Vector = NDArray[np.float64]
Rows = NDArray[np.float64]
"""A vector, or a matrix in which each row is taken alone."""

_EPSILON = {"trl": 1e-4, "verl": 1e-6, "nemo": 1e-6}
_VARIANCE_FLOOR = 1e-8
FLAT_TOLERANCE = 1e-12
_SCALED_ESTIMATORS = ("grpo", "gdpo")


@dataclass(frozen=True)
class GroupAdvantages:
    """One value for each rollout. `components` are unweighted, and batch scaling never touches them."""

    scalar: list[float]
    components: dict[str, list[float]]


class ScoredGroup(NamedTuple):
    """A reward of None masks its rollout, scores included. A score of None does not apply.

    Either is left out of the statistics and gets 0. Only opo reads `lengths`.
    """

    rewards: Sequence[float | None]
    scores: Mapping[str, Sequence[float | None]]
    weights: Mapping[str, float]
    lengths: Sequence[int | None] = ()


def group_advantages(
    options: AdvantageOptions,
    rewards: Sequence[float | None],
    scores: Mapping[str, Sequence[float | None]],
    weights: Mapping[str, float],
    lengths: Sequence[int | None] = (),
) -> GroupAdvantages:
    """Compare the rollouts of one group."""
    return advantages_by_group(options, [ScoredGroup(rewards, scores, weights, lengths)])[0]


def advantages_by_group(options: AdvantageOptions, groups: Sequence[ScoredGroup]) -> list[GroupAdvantages]:
    """Compare the rollouts within each group."""
    alike = defaultdict(list)
    for at, group in enumerate(groups):
        alike[len(group.rewards), tuple(group.scores)].append(at)
    found: dict[int, GroupAdvantages] = {}
    for places in alike.values():
        found.update(zip(places, _of_one_shape(options, [groups[at] for at in places]), strict=True))
    return [found[at] for at in range(len(groups))]


def _of_one_shape(options: AdvantageOptions, groups: Sequence[ScoredGroup]) -> list[GroupAdvantages]:
    # By group, column and rollout. Column 0 has the rewards, and None becomes NaN.
    values = np.array([[group.rewards, *group.scores.values()] for group in groups], dtype=np.float64)
    values = np.where(np.isnan(values[:, :1]), np.nan, values)
    tokens = np.zeros_like(values)
    if options.estimator == "opo":
        tokens += np.array([[group.lengths or [None] * len(group.rewards)] for group in groups], np.float64)
    compared, names = _compare_present(options, values, tokens), list(groups[0].scores)
    if options.estimator == "gdpo":
        compared[:, 0] = 0
        for column, name in enumerate(names, 1):
            compared[:, 0] += compared[:, column] * [[float(group.weights[name])] for group in groups]
    return [
        GroupAdvantages(scalar, dict(zip(names, components, strict=True)))
        for scalar, *components in (compared + 0.0).tolist()
    ]


def scale_batch(
    options: AdvantageOptions,
    advantages: Sequence[float],
    rewards: Sequence[float],
    lengths: Sequence[int | None],
) -> list[float]:
    """Scale the scalar advantages of a batch's valid rollouts. Without `batch_norm` they stay as they are."""
    if not len(advantages) == len(rewards) == len(lengths):
        raise ValueError("advantages, rewards and lengths must have one value for each rollout")
    if options.scales_by_token and None in lengths:
        raise ValueError(f"batch_norm with `convention: {options.convention}` needs every rollout's length")

    values = np.array(advantages, dtype=np.float64)
    if not options.batch_norm:
        return _as_floats(values)
    if _is_flat(values):
        return [0.0] * len(advantages)
    if options.scales_by_token:
        tokens = np.array([length or 1 for length in lengths], dtype=np.float64)
        return _as_floats(_whiten_by_token(options, values, tokens))
    if options.convention == "trl":
        measured = np.array(rewards, dtype=np.float64) if options.estimator == "dr_grpo" else values
        return _as_floats(values / (_deviation(_centre(measured)) + _EPSILON["trl"]))
    # Only leave-one-out moves the mean off 0. Subtracting mere rounding error would disturb flat groups.
    centred = _centre(values)
    return _as_floats((centred if options.leave_one_out else values) / _deviation(centred))


def above_the_mean(options: AdvantageOptions, values: Sequence[float]) -> list[float]:
    """Each less the mean of all, and under grpo and gdpo divided by their deviation."""
    if len(values) < 2 or _is_flat(row := np.array(values, dtype=np.float64)):
        return [0.0] * len(values)
    centred = _centre(row)
    scaled = options.estimator in _SCALED_ESTIMATORS
    return _as_floats(centred / (_deviation(centred) + _EPSILON[options.convention]) if scaled else centred)


def _compare_present(options: AdvantageOptions, values: Rows, tokens: Rows) -> Rows:
    """Each row's values other than NaN, among themselves."""
    if options.estimator == "none":
        return np.where(np.isnan(values), 0.0, values)
    if options.convention == "verl" and options.estimator != "maxrl" and values.shape[-1] == 1:
        # verl takes a lone rollout's mean to be 0 and its deviation 1.
        divisor = 1 + _EPSILON["verl"] if options.estimator in _SCALED_ESTIMATORS else 1.0
        return np.where(np.isnan(values), 0.0, values / divisor)
    advantages, present = np.zeros_like(values), ~np.isnan(values)
    counts = present.sum(axis=-1, keepdims=True) * ~_is_flat(values)
    for count in set(counts.ravel().tolist()) - {0}:
        chosen = present & (counts == count)
        rows, lengths = values[chosen].reshape(-1, count), tokens[chosen].reshape(-1, count)
        advantages[chosen] = _compare(options, rows, lengths).ravel()
    return advantages


def _compare(options: AdvantageOptions, values: Rows, tokens: Rows) -> Rows:
    centred, count = _centre(values), values.shape[-1]
    if options.estimator == "dr_grpo":
        return centred
    if options.estimator == "opo":
        if np.isnan(tokens).any():
            raise ValueError("opo needs every rollout's length")
        return centred - _sum(centred * tokens) / np.maximum(_sum(tokens), 1)
    if options.estimator == "maxrl":
        # Divided by a negative mean, the worst rollout would get the highest advantage.
        mean = np.abs([[math.fsum(row) / count] for row in values.tolist()])
        usable = mean > FLAT_TOLERANCE * np.abs(values).max(axis=-1, keepdims=True)
        return centred / np.where(usable, mean, np.inf)
    epsilon = _EPSILON[options.convention]
    if options.estimator in _SCALED_ESTIMATORS and not options.leave_one_out:
        return centred / (_deviation(centred) + epsilon)
    above_the_others: Rows = centred * (count / (count - 1))
    if options.estimator == "rloo" or count == 2:  # one other has no deviation
        return above_the_others
    return above_the_others / _leave_one_out_divisors(values, centred, epsilon)


def _leave_one_out_divisors(values: Rows, centred: Rows, epsilon: float) -> Rows:
    """For each value, the deviation of the others plus epsilon, or 1 where the others are flat."""
    count, norm = values.shape[-1], _norm(centred)
    share_left = np.maximum(1 - np.square(centred / norm) * (count / (count - 1)), 0)
    divisors: Rows = norm * np.sqrt(share_left / (count - 2)) + epsilon
    # Removing an extreme can cancel every digit of that subtraction, so those two are computed directly.
    # Removing any other value keeps the range, and with it the precision.
    for place in (values.argmin(axis=-1, keepdims=True), values.argmax(axis=-1, keepdims=True)):
        extreme = np.arange(count) == place
        others = values[~extreme].reshape(-1, count - 1)
        divisors[extreme] = np.where(_is_flat(others), 1.0, _deviation(_centre(others)) + epsilon).ravel()
    return divisors


def _whiten_by_token(options: AdvantageOptions, values: Vector, tokens: Vector) -> Vector:
    total = float(tokens.sum())
    shifted = values - values[0]
    centred: Vector = shifted - (shifted * (tokens / total)).sum()
    norm: float = _norm(centred * np.sqrt(tokens)).item()
    floor = math.sqrt(_VARIANCE_FLOOR)
    if options.convention == "verl":
        return centred / math.hypot(norm / math.sqrt(total - 1), floor)
    return centred / max(norm / math.sqrt(total), floor)


def _is_flat(values: Rows) -> NDArray[np.bool_]:
    """NaN is passed over, and fewer than two values are flat."""
    low = np.fmin.reduce(values, axis=-1, keepdims=True, initial=np.inf)
    high = np.fmax.reduce(values, axis=-1, keepdims=True, initial=-np.inf)
    flat: NDArray[np.bool_] = high - low <= FLAT_TOLERANCE * np.maximum(1.0, np.maximum(-low, high))
    return flat


def _sum(values: Rows) -> Rows:
    sums: Rows = values.sum(axis=-1, keepdims=True)
    return sums


def _centre(values: Rows) -> Rows:
    # Dropping a shared offset first makes the mean's rounding error relative to the spread, not the offset.
    shifted: Rows = values - values[..., :1]
    shifted -= _sum(shifted) / values.shape[-1]
    return shifted


def _deviation(centred: Rows) -> Rows:
    return _norm(centred) / math.sqrt(centred.shape[-1] - 1)


def _norm(values: Rows) -> Rows:
    # Unlike a sum of squares, hypot survives a huge score times a huge weight.
    norms = [math.hypot(*row) for row in np.atleast_2d(values).tolist()]
    return np.array(norms).reshape(*values.shape[:-1], 1)


def _as_floats(values: Vector) -> list[float]:
    floats: list[float] = (values + 0.0).tolist()  # adding 0.0 turns -0.0 into 0.0
    return floats
