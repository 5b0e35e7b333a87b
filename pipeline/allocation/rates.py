"""What prompts' recent results say about their success rates.

A few rollouts are a noisy guide: among equally hard prompts, following them is worse than uniform allocation.
So the prior is learned from the prompts together, and the solver is given the posterior mean of p(1 - p).
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pipeline.allocation.checks import Floats

HALF_LIFE = 16
"""A result counts half once its prompt has had this many newer rollouts. Steps would not do as the measure,
since a prompt may come back after two of them or after two thousand."""
REMEMBERED = 4 * HALF_LIFE

_LOGITS = np.linspace(-8, 8, 81)
_RATES = 1 / (1 + np.exp(-_LOGITS))
_CENTRES, _SPREADS = np.meshgrid(np.linspace(-6, 6, 61), [0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 10])
# The candidate priors, one to a row: normal in the logit.
_PRIORS = np.exp(
    np.maximum(-0.5 * ((_LOGITS - _CENTRES.reshape(-1, 1)) / _SPREADS.reshape(-1, 1)) ** 2, -200)
)
_PRIORS /= _PRIORS.sum(axis=1, keepdims=True)
_ROWS_IN_A_BLOCK = 4096


class Counts(NamedTuple):
    successes: float = 0
    rollouts: float = 0


def recency_weighted(newest_first: Iterable[Counts]) -> Counts:
    """From the counts of one prompt's groups."""
    successes = rollouts = newer = 0.0
    for group in newest_first:
        if newer >= REMEMBERED:
            break
        weight = 0.5 ** (newer / HALF_LIFE)
        successes, rollouts = successes + weight * group.successes, rollouts + weight * group.rollouts
        newer += group.rollouts
    return Counts(successes, rollouts)


def estimate(counts: Iterable[Counts]) -> Floats:
    """A row for each prompt: the means of p and of p(1 - p). One with no rollouts gets the population's."""
    # Equal counts must give the very same figures, or rounding would decide the solver's ties.
    distinct, places, repeats = np.unique(
        np.array(list(counts), dtype=float).reshape(-1, 2), axis=0, return_inverse=True, return_counts=True
    )
    logs = distinct[:, :1] * np.log(_RATES) + (distinct[:, 1:] - distinct[:, :1]) * np.log(1 - _RATES)
    likelihoods = np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), -200))
    fit = np.zeros(len(_PRIORS))
    for start in range(0, len(distinct), _ROWS_IN_A_BLOCK):
        block = slice(start, start + _ROWS_IN_A_BLOCK)
        fit += repeats[block] @ np.log(likelihoods[block] @ _PRIORS.T)
    posteriors = likelihoods * (np.exp(fit - fit.max()) @ _PRIORS)
    posteriors /= posteriors.sum(axis=1, keepdims=True)
    means: Floats = posteriors @ np.stack([_RATES, _RATES * (1 - _RATES)], axis=1)
    return means[places.reshape(-1)]
