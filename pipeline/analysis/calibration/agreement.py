"""Agreement between scores and labels, over arrays.

The rollouts of a group are alike, so all uncertainty is by group. An interval comes from the Bayesian
bootstrap, which gives each group a random weight. One group's worth of made-up rollouts, half of them
misjudged, joins each draw, or ten right verdicts out of ten would pass for certainty. For the accuracy of
lone rollouts, that is Jeffreys' interval.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

DRAWS = 2000
FEWEST_GROUPS_FOR_BIAS = 5
MOST_GROUPS_FOR_AN_EXACT_TEST = 1000

Column = NDArray[Any]
Interval = list[float] | None


@dataclass
class Judged:
    """Rollouts that have both a label and a score. `groups` numbers their groups from 0, with no gaps."""

    labels: Column
    scores: Column
    groups: Column
    threshold: float

    def __post_init__(self) -> None:
        self.accepted = self.scores >= self.threshold
        self.agrees = self.accepted == self.labels
        self.group_count = int(self.groups.max()) + 1
        self._cells = 2 * self.labels + self.accepted
        self._levels = np.unique(self.scores, return_inverse=True)[1] + 1
        self._wins, self._pairs = self._pairs_by_group()

    def figures(self, weights: Column, prior: Column) -> dict[str, float]:
        """With these weights for the groups. `prior` weighs a true reject, a false accept, a false reject and
        a true accept, each scored beyond all others. A figure that is not defined is NaN."""
        each, made_up = weights[self.groups], prior * len(self.groups) / self.group_count
        cells = np.bincount(self._cells, each, 4) + made_up
        table = (cells / cells.sum()).reshape(2, 2)
        accuracy, chance = table.trace(), table.sum(0) @ table.sum(1)
        top = self._levels.max() + 2
        wrong, right = (np.bincount(self._levels, each * (self.labels == label), top) for label in (0, 1))
        wrong[0], wrong[-1], right[0], right[-1] = made_up
        pairs = prior * self._pairs.sum() / max(1, np.count_nonzero(self._pairs))
        return {
            "accuracy": accuracy,
            "kappa": _ratio(accuracy - chance, 1 - chance),
            "auc": _ratio(right @ (wrong.cumsum() - wrong / 2), right.sum() * wrong.sum()),
            "pair_accuracy": _ratio(
                weights @ self._wins + pairs[0] + pairs[3], weights @ self._pairs + pairs.sum()
            ),
        }

    def _pairs_by_group(self) -> tuple[Column, Column]:
        """Of a right and a wrong rollout: those in which the right one leads, with a tie as half, and all."""
        ranks = pd.Series(self.scores).groupby(self.groups).rank().to_numpy()
        right, wrong = np.bincount(self.groups, self.labels), np.bincount(self.groups, ~self.labels)
        return np.bincount(self.groups, ranks * self.labels) - right * (right + 1) / 2, right * wrong


def agreement(judged: Judged, lengths: Column) -> dict[str, tuple[float | None, Interval]]:
    """Each figure with its 95% interval."""
    bias = _length_bias(judged, lengths)
    found = _estimated(
        lambda weights, prior: judged.figures(weights, prior) | bias(weights), judged.group_count
    )
    if judged.group_count < FEWEST_GROUPS_FOR_BIAS:
        found["length_bias"] = found["length_bias"][0], None
    return found


def differences(first: Judged, second: Judged) -> dict[str, tuple[float | None, Interval]]:
    """The first's figures less the second's, on the same rollouts."""

    def figures(weights: Column, prior: Column) -> dict[str, float]:
        # The second misjudges the made-up rollouts that the first gets right.
        ours, theirs = first.figures(weights, prior), second.figures(weights, prior[[1, 0, 3, 2]])
        return {key: ours[key] - theirs[key] for key in ours}

    return _estimated(figures, first.group_count)


def p_value(first: Judged, second: Judged) -> float:
    """The chance of so large a gap in accuracy, either way, if each group could as well have favoured the
    other judge. For lone rollouts, this is McNemar's exact test."""
    leads = np.bincount(first.groups, first.agrees.astype(int) - second.agrees).astype(int)
    gap, sizes = abs(leads.sum()), np.abs(leads[leads != 0])
    if len(sizes) > MOST_GROUPS_FOR_AN_EXACT_TEST:
        return 2 * NormalDist().cdf(-gap / math.sqrt(sizes @ sizes))
    chances = np.ones(1)  # of each sum of the leads that go to the first
    for size in sizes:
        chances = (np.pad(chances, (0, size)) + np.pad(chances, (size, 0))) / 2
    return min(1.0, float(chances[np.abs(2 * np.arange(len(chances)) - sizes.sum()) >= gap].sum()))


def _length_bias(judged: Judged, lengths: Column) -> Callable[[Column], dict[str, float]]:
    """The rank correlation of score and length among rollouts of the same label, since right answers may well
    be longer."""
    ranks = pd.DataFrame({"score": judged.scores, "length": lengths}).rank()
    score, length = (ranks - ranks.groupby(judged.labels).transform("mean")).to_numpy().T
    by_group = partial(np.bincount, judged.groups)
    both, of_score, of_length = by_group(score * length), by_group(score**2), by_group(length**2)
    return lambda weights: {
        "length_bias": _ratio(weights @ both, math.sqrt((weights @ of_score) * (weights @ of_length)))
    }


def _estimated(
    figures: Callable[[Column, Column], dict[str, float]], groups: int
) -> dict[str, tuple[float | None, Interval]]:
    drawn = pd.DataFrame(figures(*each) for each in _draws(groups))
    found: dict[str, tuple[float | None, Interval]] = {}
    for key, value in figures(np.ones(groups), np.zeros(4)).items():
        low, high = drawn[key].quantile([0.025, 0.975])
        found[key] = (
            (None, None)
            if math.isnan(value)
            else (float(value), [float(min(low, value)), float(max(high, value))])
        )
    return found


def _draws(groups: int) -> Iterator[tuple[Column, Column]]:
    random = np.random.default_rng(0)  # so that the same labels always give the same report
    return ((random.exponential(size=groups), random.gamma(0.25, size=4)) for _ in range(DRAWS))


def _ratio(part: Any, whole: float) -> float:
    return part / whole if whole > 1e-12 else math.nan
