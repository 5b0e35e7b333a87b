"""The counts n that minimise the sum of p(1 - p) f(n), to which the gradient's variance is proportional."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rewardline._pipeline.allocation.checks import Floats, array, whole
from rewardline._pipeline.common.errors import InputError


@dataclass(frozen=True)
class Objective:
    f: Callable[[int], float]
    fewest: int
    """From here on, each rollout gains less than the one before, which makes the greedy choice optimal."""


OBJECTIVES = {
    "rloo": Objective(lambda n: 1 / (n - 1), fewest=2),
    "dr_grpo": Objective(lambda n: (n - 1) / n**2, fewest=3),
}


@dataclass(frozen=True)
class Limits:
    budget: int
    lower: int
    upper: int
    objective: Objective


def checked_limits(prompts: int, budget: Any, lower: Any, upper: Any, objective: Any) -> Limits:
    if not isinstance(objective, str) or objective not in OBJECTIVES:
        raise InputError(f"objective: should be {' or '.join(OBJECTIVES)}")
    chosen = OBJECTIVES[objective]
    budget, lower, upper = whole("budget", budget), whole("lower", lower), whole("upper", upper)
    if lower < chosen.fewest:
        raise InputError(f"lower: should be at least {chosen.fewest} for {objective}")
    if upper < lower:
        raise InputError(f"upper: should be at least `lower`, {lower}")
    if not prompts * lower <= budget <= prompts * upper:
        raise InputError(
            f"budget: should be from {prompts * lower} to {prompts * upper}, "
            f"for {prompts} prompts with {lower} to {upper} rollouts each; it is {budget}"
        )
    return Limits(budget, lower, upper, chosen)


def allocate(p: Any, budget: int, lower: int, upper: int, objective: str = "rloo") -> list[int]:
    """Rollouts for prompts with the success rates `p`: each from `lower` to `upper`, and `budget` in all.

    The result is exactly optimal for `objective`, "rloo" or "dr_grpo". Ties go to the prompt with fewer
    rollouts, and then to the earlier one.
    """
    rates = array("p", p)
    if ((rates < 0) | (rates > 1)).any():
        raise InputError("p: each should be from 0 to 1")
    return solve(rates * (1 - rates), checked_limits(len(rates), budget, lower, upper, objective))


def solve(variances: Floats, limits: Limits) -> list[int]:
    """`variances` has each prompt's p(1 - p)."""
    lower, upper, f = limits.lower, limits.upper, limits.objective.f
    weights, counts = variances.tolist(), [lower] * len(variances)
    spare = limits.budget - sum(counts)
    changes = [f(n + 1) - f(n) for n in range(lower, min(upper, lower + spare) + 1)]
    heap = [(weight * changes[0], lower, index) for index, weight in enumerate(weights)]
    heapq.heapify(heap)
    for _ in range(spare):
        index = heap[0][2]
        counts[index] = n = counts[index] + 1
        if n < upper:
            heapq.heapreplace(heap, (weights[index] * changes[n - lower], n, index))
        else:
            heapq.heappop(heap)
    return counts
