"""What prompts' recent results say about their success rates.

A few rollouts are a noisy guide: among equally hard prompts, following them is worse than uniform allocation.
So the prior is learned from the prompts together, and the solver is given the posterior mean of p(1 - p).
The policy also improves between a prompt's visits, so older results are moved by the prompts' common trend.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rewardline._pipeline.allocation.checks import Floats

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
_DOUBT = 5  # so that a few prompts do not make a trend


class Counts(NamedTuple):
    successes: float
    rollouts: float


Visits = Sequence[Counts]
"""One prompt's results in each step that had it, newest first."""


def estimate(prompts: Sequence[Visits]) -> Floats:
    """A row for each prompt: the means of p and of p(1 - p). One with no visits gets the population's."""
    counts = _remembered(prompts)
    # Equal counts must give the very same figures, or rounding would decide the solver's ties.
    distinct, places, repeats = np.unique(counts, axis=0, return_inverse=True, return_counts=True)
    likelihoods = _likelihoods(distinct, _progress(counts))
    fit = np.zeros(len(_PRIORS))
    for start in range(0, len(distinct), _ROWS_IN_A_BLOCK):
        block = slice(start, start + _ROWS_IN_A_BLOCK)
        fit += repeats[block] @ np.log(likelihoods[block] @ _PRIORS.T)
    posteriors = likelihoods * (np.exp(np.maximum(fit - fit.max(), -200)) @ _PRIORS)
    posteriors /= posteriors.sum(axis=1, keepdims=True)
    means: Floats = posteriors @ np.stack([_RATES, _RATES * (1 - _RATES)], axis=1)
    return means[places.reshape(-1)]


def _remembered(prompts: Sequence[Visits]) -> Floats:
    """Weighted successes and rollouts, by prompt and visit. Visits that a prompt lacks are 0."""
    counts = np.zeros((len(prompts), max([1, *map(len, prompts)]), 2))
    for row, visits in zip(counts, prompts, strict=True):
        if visits:
            row[: len(visits)] = visits
    newer = counts[..., 1:].cumsum(axis=1) - counts[..., 1:]
    weighted: Floats = counts * np.where(newer < REMEMBERED, 0.5 ** (newer / HALF_LIFE), 0)
    return weighted


def _progress(counts: Floats) -> float:
    """How far a logit rises from one visit to the next: a Mantel-Haenszel odds ratio, drawn toward 1."""
    successes, rollouts = counts[..., 0], counts[..., 1]
    rates = successes / np.where(rollouts > 0, rollouts, 1)
    paired = rollouts[:, 1:] > 0
    later, earlier = rates[:, :-1][paired], rates[:, 1:][paired]
    return float(np.log((later @ (1 - earlier) + _DOUBT) / (earlier @ (1 - later) + _DOUBT)))


def _likelihoods(counts: Floats, progress: float) -> Floats:
    """For each prompt, of each of `_LOGITS` as its logit at the coming visit."""
    then = _LOGITS - progress * np.arange(1, counts.shape[1] + 1)[:, None]
    successes, failures = counts[..., 0], counts[..., 1] - counts[..., 0]
    logs = -successes @ np.logaddexp(0, -then) - failures @ np.logaddexp(0, then)
    likelihoods: Floats = np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), -200))
    return likelihoods
