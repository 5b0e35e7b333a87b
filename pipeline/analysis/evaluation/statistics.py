"""Intervals and pass@k, over arrays."""

from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

_Z = NormalDist().inv_cdf(0.975)
# Student's t for 0 to 4 degrees of freedom. Above, Fisher's expansion is right to 0.0004.
_T_OF_FEW = np.array([np.nan, 12.706205, 4.302653, 3.182446, 2.776445])
_EXPANSION = [
    _Z,
    (_Z**3 + _Z) / 4,
    (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96,
    (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384,
    (79 * _Z**9 + 776 * _Z**7 + 1482 * _Z**5 - 1920 * _Z**3 - 945 * _Z) / 92160,
]


def mean_with_interval(samples: Any) -> pd.DataFrame:
    """Of each set in a grouped series: `count`, `mean`, and `low` and `high` at 95% confidence."""
    found = samples.agg(["count", "mean", "sem"])
    freedom = np.maximum(found["count"].to_numpy() - 1, 0)
    many = np.polynomial.polynomial.polyval(1 / np.maximum(freedom, 1), _EXPANSION)
    margin = found.pop("sem") * np.where(freedom < 5, _T_OF_FEW[np.minimum(freedom, 4)], many)
    return found.assign(low=found["mean"] - margin, high=found["mean"] + margin)


def pass_at(k: int, tries: Any, successes: Any) -> Any:
    """The chance of a success among k of these tries, drawn without replacement. NaN with fewer tries."""
    none = np.ones(len(tries))
    for drawn in range(min(k, int(tries.max()))):
        none = none * np.maximum(tries - successes - drawn, 0) / np.maximum(tries - drawn, 1)
    return pd.Series(1 - none, tries.index).where(tries >= k)
