"""Turns as a trainer has them: each run of 1 in a loss mask is one turn."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from rewardline._pipeline.common.errors import InputError


def turn_spans(mask: Any) -> list[tuple[int, int]]:
    """Where each run starts and ends."""
    values = np.asarray(mask.tolist() if hasattr(mask, "tolist") else mask)  # a tensor may be on a GPU
    if values.ndim != 1 or not np.isin(values, (0, 1)).all():
        raise InputError("mask: should be one rollout's, with a 0 or a 1 for each token")
    edges = np.flatnonzero(np.diff(values.astype(np.int8), prepend=0, append=0)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def token_advantages(turn_advantages: Sequence[float] | None, mask: Any) -> list[float]:
    """One rollout's advantage for each token: that of its turn where `mask` is 1, and 0 elsewhere.

    `mask` is a list, array or tensor, and each run of 1 in it is a turn. Raises InputError if it has
    another number of turns, unless it is all 0, which is how trainers leave a rollout out.
    """
    if turn_advantages is None:
        raise InputError("turn_advantages: is None; they need a rubric with `advantage: {turns: {}}`")
    [values], spread = by_row(turn_advantages, [mask]), [0.0] * len(mask)
    for (start, end), value in zip(turn_spans(mask), values, strict=True):
        spread[start:end] = [float(value)] * (end - start)
    return spread


def by_row(turn_advantages: Sequence[float], masks: Iterable[Any]) -> list[list[float]]:
    """The turns of each row, for a rollout that its trainer keeps in one row or several."""
    counts = [len(turn_spans(mask)) for mask in masks]
    require_same_count(len(turn_advantages), sum(counts))
    waiting = iter(turn_advantages)
    return [list(islice(waiting, count)) for count in counts]


def require_same_count(turns: int, runs: int) -> None:
    if runs and runs != turns:
        raise InputError(
            f"a rollout's number of turns is {turns}, and the number of runs of 1 in its mask is {runs}; "
            "each assistant message must be one run, with at least one 0 before the next"
        )
