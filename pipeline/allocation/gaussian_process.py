"""VIP's predictor of success rates. Only blocks of the kernel are ever computed."""

from typing import Any

import numpy as np

from rewardline._pipeline.allocation.checks import Floats, array, finite
from rewardline._pipeline.common.errors import InputError

JITTER = 1e-4
CLIP = 1e-6
ENTRIES_IN_A_BLOCK = 2**20


def squared_distances(rows: Floats, columns: Floats) -> Floats:
    squares: Floats = rows @ (-2 * columns.T)
    squares += np.einsum("ij,ij->i", rows, rows)[:, None]
    squares += np.einsum("ij,ij->i", columns, columns)
    return np.maximum(squares, 0, out=squares)


def kernel(rows: Floats, columns: Floats, length_scale: float) -> Floats:
    exponents = squared_distances(rows, columns)
    exponents *= -0.5 / length_scale**2
    # Far smaller entries change nothing, and their products are denormal numbers, which are slow.
    return np.exp(np.maximum(exponents, -100, out=exponents), out=exponents)


def regress(points: Floats, known: Floats, residuals: Floats, length_scale: float, noise: float) -> Floats:
    """The posterior mean at `points` of a process with mean 0, which had `residuals` at `known`."""
    among_known = kernel(known, known, length_scale)
    np.fill_diagonal(among_known, 1 + noise)
    weights = np.linalg.solve(among_known, residuals)
    rows = max(1, ENTRIES_IN_A_BLOCK // len(known))
    blocks = (points[start : start + rows] for start in range(0, len(points), rows))
    return np.concatenate([kernel(block, known, length_scale) @ weights for block in blocks])


class GaussianProcess:
    """Predicts each prompt's success rate from the results of prompts with nearby `embeddings`.

    `prior_mean` is a logit. `smoothing` adds that many successes and failures to each observation; with 0,
    this is the predictor of VIP. The default `length_scale` suits vectors of length 1.
    """

    def __init__(
        self, embeddings: Any, length_scale: float = 0.27, prior_mean: float = 0.0, smoothing: float = 1.0
    ) -> None:
        self._points = array("embeddings", embeddings, dimensions=2)
        self._points -= self._points[:1].copy()  # distances far from the origin would lose their digits
        self._length_scale = finite("length_scale", length_scale)
        self._smoothing = finite("smoothing", smoothing)
        if self._length_scale <= 0:
            raise InputError("length_scale: should be above 0")
        if self._smoothing < 0:
            raise InputError("smoothing: should be 0 or more")
        self._logits = np.full(len(self._points), finite("prior_mean", prior_mean))

    def observe(self, prompts: Any, successes: Any, rollouts: Any) -> None:
        """Take in one step. `prompts` are rows of the embeddings, and `rollouts` counts only valid ones.

        A prompt that is named twice has its counts added, and one with no rollouts is passed over.
        """
        rows, won, tried = self._checked(prompts, successes, rollouts)
        won, tried = (np.bincount(rows, each, len(self._points)) for each in (won, tried))
        seen = np.flatnonzero(tried)
        if not len(seen):
            return
        rates = np.clip((won[seen] + self._smoothing) / (tried[seen] + 2 * self._smoothing), CLIP, 1 - CLIP)
        logits = np.log(rates / (1 - rates))
        residuals = logits - self._logits[seen]
        self._logits += regress(self._points, self._points[seen], residuals, self._length_scale, JITTER)
        self._logits[seen] = logits

    def predict(self) -> Floats:
        """Every prompt's success rate."""
        rates: Floats = np.exp(-np.logaddexp(0, -self._logits))
        return rates

    def _checked(self, prompts: Any, successes: Any, rollouts: Any) -> tuple[Any, Any, Any]:
        rows, won, tried = (
            array("prompts", prompts),
            array("successes", successes),
            array("rollouts", rollouts),
        )
        if not len(rows) == len(won) == len(tried):
            raise InputError("observe: `prompts`, `successes` and `rollouts` should have the same length")
        if ((rows < 0) | (rows >= len(self._points)) | (rows % 1 != 0)).any():
            raise InputError(f"prompts: each should be a row of the embeddings, 0 to {len(self._points) - 1}")
        if ((won < 0) | (won > tried)).any():
            raise InputError("successes: each should be from 0 to its prompt's `rollouts`")
        return rows.astype(np.intp), won, tried
