"""Figures from a run's record. They need only the store: REWARDLINE_HOME or REWARDLINE_DATABASE_URL.

Each table has a row for each component, "(reward)" included, and each value of the keys in `by`: split,
step, rubric, prompt_id, or any key of `metadata`. `split`, `first_step` and `last_step` choose the groups.
"""

from collections.abc import Iterable
from typing import Any

import pandas

from rewardline._pipeline.analysis.evaluation.loading import RunFilter
from rewardline._pipeline.analysis.evaluation.query import Evaluation

__all__ = ["Records", "compare", "failures", "summary", "turns"]


class Records(list[dict[str, Any]]):
    """A table's rows, in which an unknown figure is None."""

    def to_frame(self) -> pandas.DataFrame:
        return pandas.DataFrame(list(self))


def summary(
    run: str,
    by: str | Iterable[str] = "split",
    *,
    k: int | Iterable[int] | None = None,
    split: str | None = None,
    first_step: int | None = None,
    last_step: int | None = None,
) -> Records:
    """Means with their 95% intervals, pass@k, the rates of failures, masks and flat groups, and costs."""
    return Records(Evaluation(by, RunFilter(run, split, first_step, last_step)).summary(k))


def failures(
    run: str,
    by: str | Iterable[str] = "split",
    *,
    split: str | None = None,
    first_step: int | None = None,
    last_step: int | None = None,
) -> Records:
    """For each kind of failure: how often it happens and masks, and how long those rollouts are."""
    return Records(Evaluation(by, RunFilter(run, split, first_step, last_step)).failures())


def turns(
    run: str,
    by: str | Iterable[str] = "split",
    *,
    split: str | None = None,
    first_step: int | None = None,
    last_step: int | None = None,
) -> Records:
    """Rewards and advantages for turn 1, turn 2, turns 3 to 4 and so on, in the place of components."""
    return Records(Evaluation(by, RunFilter(run, split, first_step, last_step)).turns())


def compare(
    first: str,
    second: str,
    by: str | Iterable[str] = "split",
    *,
    split: str | None = None,
    first_step: int | None = None,
    last_step: int | None = None,
) -> Records:
    """Two runs on their common prompts: `difference` is `second` less `first`, with its 95% interval."""
    choices = (RunFilter(run, split, first_step, last_step) for run in (first, second))
    return Records(Evaluation(by, *choices).comparison())
