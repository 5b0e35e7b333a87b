"""From rewards to advantages: a step within each group, then an optional one across the batch."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rewardline._pipeline.config.advantage import AdvantageOptions

Vector = NDArray[np.float64]

_EPSILON = {"trl": 1e-4, "verl": 1e-6, "nemo": 1e-6}
_VARIANCE_FLOOR = 1e-8
FLAT_TOLERANCE = 1e-12
_SCALED_ESTIMATORS = ("grpo", "gdpo")


@dataclass(frozen=True)
class GroupAdvantages:
    """One value for each rollout. `components` are unweighted, and batch scaling never touches them."""

    scalar: list[float]
    components: dict[str, list[float]]


def group_advantages(
    options: AdvantageOptions,
    rewards: Sequence[float | None],
    scores: Mapping[str, Sequence[float | None]],
    weights: Mapping[str, float],
    lengths: Sequence[int | None] = (),
) -> GroupAdvantages:
    """Compare the rollouts of one group.

    A reward of None masks its rollout, scores included. A score of None does not apply.
    Either is left out of the statistics and gets 0. Only opo reads `lengths`.
    """
    components = {}
    for name, column in scores.items():
        unmasked = [None if reward is None else score for reward, score in zip(rewards, column, strict=True)]
        components[name] = _compare_present(options, unmasked, lengths)
    if options.estimator != "gdpo":
        return GroupAdvantages(_compare_present(options, rewards, lengths), components)

    total = np.zeros(len(rewards))
    for name, advantages in components.items():
        total += np.multiply(advantages, float(weights[name]))
    return GroupAdvantages(_as_floats(total), components)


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
    if _is_flat(advantages):
        return [0.0] * len(advantages)
    if options.scales_by_token:
        tokens = np.array([length or 1 for length in lengths], dtype=np.float64)
        return _as_floats(_whiten_by_token(options, values, tokens))
    if options.convention == "trl":
        measured = rewards if options.estimator == "dr_grpo" else advantages
        return _as_floats(values / (_deviation(_centre(measured)) + _EPSILON["trl"]))
    # Only leave-one-out moves the mean off 0. Subtracting mere rounding error would disturb flat groups.
    centred = _centre(advantages)
    return _as_floats((centred if options.leave_one_out else values) / _deviation(centred))


def above_the_mean(options: AdvantageOptions, values: Sequence[float]) -> list[float]:
    """Each less the mean of all, and under grpo and gdpo divided by their deviation."""
    if _is_flat(values):
        return [0.0] * len(values)
    centred = _centre(values)
    scaled = options.estimator in _SCALED_ESTIMATORS
    return _as_floats(centred / (_deviation(centred) + _EPSILON[options.convention]) if scaled else centred)


def _compare_present(
    options: AdvantageOptions, values: Sequence[float | None], lengths: Sequence[int | None]
) -> list[float]:
    if options.estimator == "none":
        return [float(value or 0) for value in values]
    present = [value for value in values if value is not None]
    if options.convention == "verl" and options.estimator != "maxrl" and len(values) == len(present) == 1:
        # verl takes a lone rollout's mean to be 0 and its deviation 1.
        divisor = 1 + _EPSILON["verl"] if options.estimator in _SCALED_ESTIMATORS else 1.0
        return [float(present[0]) / divisor + 0.0]
    if _is_flat(present):
        return [0.0] * len(values)
    if options.estimator == "opo":
        tokens = [length for length, value in zip(lengths, values, strict=True) if value is not None]
        advantages = _as_floats(_above_mean_by_length(present, tokens))
    else:
        advantages = _as_floats(_compare(options, present))
    if len(present) == len(values):
        return advantages
    remaining = iter(advantages)
    return [0.0 if value is None else next(remaining) for value in values]


def _above_mean_by_length(values: Sequence[float], lengths: Sequence[int | None]) -> Vector:
    if None in lengths:
        raise ValueError("opo needs every rollout's length")
    centred, tokens = _centre(values), np.array(lengths, dtype=np.float64)
    return centred - float(np.average(centred, weights=tokens)) if tokens.any() else centred


def _compare(options: AdvantageOptions, values: Sequence[float]) -> Vector:
    centred = _centre(values)
    if options.estimator == "dr_grpo":
        return centred
    if options.estimator == "maxrl":
        # Divided by a negative mean, the worst rollout would get the highest advantage.
        mean = abs(math.fsum(values) / len(values))
        return centred / mean if mean > FLAT_TOLERANCE * max(map(abs, values)) else centred * 0
    epsilon = _EPSILON[options.convention]
    if options.estimator in _SCALED_ESTIMATORS and not options.leave_one_out:
        return centred / (_deviation(centred) + epsilon)
    above_the_others = centred * (len(values) / (len(values) - 1))
    if options.estimator == "rloo":
        return above_the_others
    return above_the_others / _leave_one_out_divisors(values, centred, epsilon)


def _leave_one_out_divisors(values: Sequence[float], centred: Vector, epsilon: float) -> Vector:
    """For each value, the deviation of the others plus epsilon, or 1 where the others are flat."""
    count = len(values)
    if count == 2:
        return np.ones(count)
    norm = _norm(centred)
    share_left = np.maximum(1 - np.square(centred / norm) * (count / (count - 1)), 0)
    divisors: Vector = norm * np.sqrt(share_left / (count - 2)) + epsilon
    # Removing an extreme can cancel every digit of that subtraction, so those two are computed directly.
    # Removing any other value keeps the range, and with it the precision.
    for extreme in (values.index(min(values)), values.index(max(values))):
        others = [*values[:extreme], *values[extreme + 1 :]]
        divisors[extreme] = 1.0 if _is_flat(others) else _deviation(_centre(others)) + epsilon
    return divisors


def _whiten_by_token(options: AdvantageOptions, values: Vector, tokens: Vector) -> Vector:
    total = float(tokens.sum())
    shifted = values - values[0]
    centred: Vector = shifted - (shifted * (tokens / total)).sum()
    norm = _norm(centred * np.sqrt(tokens))
    floor = math.sqrt(_VARIANCE_FLOOR)
    if options.convention == "verl":
        return centred / math.hypot(norm / math.sqrt(total - 1), floor)
    return centred / max(norm / math.sqrt(total), floor)


def _is_flat(values: Sequence[float]) -> bool:
    if len(values) < 2:
        return True
    low, high = min(values), max(values)
    return high - low <= FLAT_TOLERANCE * max(1.0, -low, high)


def _centre(values: Sequence[float]) -> Vector:
    # Dropping a shared offset first makes the mean's rounding error relative to the spread, not the offset.
    centred = np.array(values, dtype=np.float64)
    centred -= values[0]
    centred -= centred.sum() / len(values)
    return centred


def _deviation(centred: Vector) -> float:
    return _norm(centred) / math.sqrt(len(centred) - 1)


def _norm(values: Vector) -> float:
    # Unlike a sum of squares, hypot survives a huge score times a huge weight.
    return math.hypot(*values.tolist())


def _as_floats(values: Vector) -> list[float]:
    floats: list[float] = (values + 0.0).tolist()  # adding 0.0 turns -0.0 into 0.0
    return floats
