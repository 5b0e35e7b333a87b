"""How a value changes from the first third of a split's steps to the last, or why that cannot be told."""

import math
from dataclasses import dataclass

import pandas as pd

from rewardline._pipeline.analysis.evaluation.loading import Run

STANDARD_ERRORS = 3.5
FEWEST_GROUPS = 8
SMALLEST_CHANGE = 0.1  # in standard deviations of a group's mean
MOST_MISSING = 0.25  # of rollouts. Past that, the others are no fair sample


@dataclass(frozen=True)
class Trend:
    early: float = math.nan
    late: float = math.nan
    direction: int = 0
    gap: str | None = None
    """Why a direction of 0 does not mean that nothing changed."""

    def __str__(self) -> str:
        return f"from {self.early:.3g} to {self.late:.3g}"


def splits_of(run: Run) -> list[str]:
    """`train`, and then the others by size. The first is taken for the one that is trained on."""
    return sorted(run.groups["split"].value_counts().index, key=lambda split: split != "train")


def trend(run: Run, name: str, values: pd.Series, split: str, missing: pd.Series | None = None) -> Trend:
    """`values` is by rollout, and so is `missing`, which is true where a failure took the value."""
    steps = run.groups["step"][run.groups["split"] == split]
    ordered = sorted(steps.unique())
    if len(ordered) == 1:
        return Trend(gap="one step shows no trend")
    third = max(1, len(ordered) // 3)
    thirds = {
        "first": steps.index[steps.isin(ordered[:third])],
        "last": steps.index[steps.isin(ordered[-third:])],
    }
    if (fewest := min(map(len, thirds.values()))) < FEWEST_GROUPS:
        return Trend(
            gap=f"a trend needs {FEWEST_GROUPS} groups in a third of the steps, and one has {fewest}"
        )

    group, gap = run.rollouts["group"], None
    if missing is not None:
        # A third's average would hide a failure that has only just begun.
        latest = missing[group.isin(steps.index[steps == ordered[-1]])]
        if latest.mean() > MOST_MISSING and latest.sum() >= FEWEST_GROUPS:
            gap = (
                f"failures left `{name}` without a score for {latest.mean():.0%} of the last step's rollouts"
            )
    means = values.groupby(group).mean().reindex(steps.index)
    for which, groups in thirds.items():
        where = f"in the {which} third of the steps"
        if missing is not None and (share := missing[group.isin(groups)].mean()) > MOST_MISSING:
            gap = f"failures left `{name}` without a score for {share:.0%} of the rollouts {where}"
        elif (count := means[groups].count()) < FEWEST_GROUPS:
            gap = f"a trend needs {FEWEST_GROUPS} groups {where}, and `{name}` has scores in {count}"
    early, late = (means[groups].dropna() for groups in thirds.values())
    if min(len(early), len(late)) < FEWEST_GROUPS:
        return Trend(gap=gap)
    change, error = late.mean() - early.mean(), math.hypot(early.sem(), late.sem())
    clear = abs(change) > max(STANDARD_ERRORS * error, SMALLEST_CHANGE * means.std(), 1e-9)
    return Trend(early.mean(), late.mean(), int(math.copysign(clear, change)), gap)
