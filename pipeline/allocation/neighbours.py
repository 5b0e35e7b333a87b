"""Estimates for unseen prompts, by a Gaussian process over the embeddings of prompts that have results.

VIP's process takes each result for exact. This one fits its noise and length scale, so it suits embeddings
of any scale, and falls back to the mean where they say nothing about difficulty.
"""

from itertools import product

import numpy as np

from rewardline._pipeline.allocation.checks import Floats
from rewardline._pipeline.allocation.gaussian_process import kernel, regress, squared_distances

FITTED_ON = 400
_SHARES_OF_MEDIAN_DISTANCE = (1, 0.5, 0.25, 0.125)
_NOISES = (100, 10, 3, 1, 0.1)


def from_neighbours(unseen: Floats, seen: Floats, estimates: Floats) -> Floats:
    """`estimates` has rows of `rates.estimate` for the embeddings `seen`. Gives such rows for `unseen`."""
    mean = estimates.mean(axis=0)
    if (estimates == estimates[0]).all():
        return np.tile(mean, (len(unseen), 1))
    unseen, seen, residuals = unseen - seen[0], seen - seen[0], estimates - mean
    sample = slice(None, None, -(-len(seen) // FITTED_ON))
    length_scale, noise = _likeliest(seen[sample], residuals[sample, 1])
    found: Floats = mean + regress(unseen, seen, residuals, length_scale, noise)
    return np.clip(found, estimates.min(axis=0), estimates.max(axis=0), out=found)


def _likeliest(points: Floats, residuals: Floats) -> tuple[float, float]:
    squares = squared_distances(points, points)
    apart = squares[squares > 1e-12 * squares.max()]
    median = float(np.sqrt(np.median(apart))) if len(apart) else 1.0

    def cost(settings: tuple[float, float]) -> float:
        """Twice the negative log likelihood, at the amplitude that is best for these settings."""
        length_scale, noise = settings
        covariance = kernel(points, points, length_scale) + noise * np.eye(len(points))
        misfit = max(float(residuals @ np.linalg.solve(covariance, residuals)), 1e-300)
        return float(len(points) * np.log(misfit) + np.linalg.slogdet(covariance)[1])

    return min(product([median * share for share in _SHARES_OF_MEDIAN_DISTANCE], _NOISES), key=cost)
