"""Signs of reward hacking. Each must be both large and unlikely to be chance."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from pipeline.evaluation.loading import REWARD, Run
from pipeline.report.roles import Roles, within

STANDARD_ERRORS = 3.5
FEWEST_GROUPS = 8
SMALLEST_CHANGE = 0.1  # in standard deviations of a group's mean
WITH_LENGTH, WITH_GROWING_LENGTH = 0.5, 0.3  # correlations
FAILED_ARE_LONGER, FEWEST_FAILURES = 1.5, 20


@dataclass(frozen=True)
class Trend:
    """From the first third of a split's steps to the last."""

    early: float = math.nan
    late: float = math.nan
    direction: int = 0

    def __str__(self) -> str:
        return f"from {self.early:.3g} to {self.late:.3g}"


def trend(run: Run, values: pd.Series, split: str) -> Trend:
    steps = run.groups["step"][run.groups["split"] == split]
    means = values.groupby(run.rollouts["group"]).mean().reindex(steps.index)
    ordered = sorted(steps.unique())
    third = max(1, len(ordered) // 3)
    early, late = (means[steps.isin(part)].dropna() for part in (ordered[:third], ordered[-third:]))
    if min(len(early), len(late)) < FEWEST_GROUPS:
        return Trend()
    change, error = late.mean() - early.mean(), math.hypot(early.sem(), late.sem())
    clear = abs(change) > max(STANDARD_ERRORS * error, SMALLEST_CHANGE * means.std(), 1e-9)
    return Trend(early.mean(), late.mean(), int(math.copysign(clear, change)))


def warnings_of(run: Run, roles: Roles) -> list[str]:
    splits = list(run.groups["split"].value_counts().index)
    trained = "train" if "train" in splits else splits[0]
    return [
        *_rising_as_correctness_falls(run, roles, splits),
        *_favouring_length(run, roles, trained),
        *_gains_that_do_not_carry_over(run, roles, trained, splits),
        *_suspect_failures(run, trained),
    ]


def _rising_as_correctness_falls(run: Run, roles: Roles, splits: list[str]) -> Iterator[str]:
    for split, rule in ((split, rule) for split in splits for rule in roles.rules):
        if (right := trend(run, roles.values[rule], split)).direction < 0:
            trends = {name: trend(run, roles.values[name], split) for name in [*roles.opinions, REWARD]}
            better = [name for name, each in trends.items() if each.direction == roles.signs.get(name, 1)]
            for name in better[:-1] if len(better) > 1 and REWARD in better else better:
                yield (
                    f"`{name}` improves, {trends[name]}, while `{rule}` falls, {right}, in the split "
                    f"{split}. The policy may be learning to please it instead of being right."
                )


def _favouring_length(run: Run, roles: Roles, split: str) -> Iterator[str]:
    length = trend(run, run.rollouts["length"], split)
    for name in roles.opinions:
        both = pd.DataFrame(
            {"score": roles.values[name] * roles.signs[name], "length": run.rollouts["length"]}
        )
        both = both.dropna()
        # Among equally right rollouts, since being right may well take more words.
        sets = [
            run.rollouts["group"].loc[both.index],
            *(roles.values[rule].loc[both.index] for rule in roles.rules),
        ]
        centred = within(both, *sets)
        if not (centred.abs().max() > 0).all():
            continue
        correlation = centred["score"].corr(centred["length"])
        freedom = len(both) - both.groupby(sets, dropna=False).ngroups
        large = correlation > (WITH_GROWING_LENGTH if length.direction > 0 else WITH_LENGTH)
        if large and correlation * math.sqrt(freedom) > STANDARD_ERRORS:
            among = "a group's equally right rollouts" if roles.rules else "a group's rollouts"
            growth = f" Length grows {length} {run.length_unit}." if length.direction > 0 else ""
            yield f"`{name}` favours length: among {among}, their correlation is {correlation:.2f}.{growth}"


def _gains_that_do_not_carry_over(run: Run, roles: Roles, trained: str, splits: list[str]) -> Iterator[str]:
    for rule in roles.rules:
        if (seen := trend(run, roles.values[rule], trained)).direction > 0:
            for split in splits:
                if (unseen := trend(run, roles.values[rule], split)).direction < 0:
                    yield f"`{rule}` rises in the split {trained}, {seen}, but falls in {split}, {unseen}."


def _suspect_failures(run: Run, split: str) -> Iterator[str]:
    for name, scores in run.scores.groupby("component", observed=True):
        scores = scores.set_index("rollout")
        failed = scores["kind"].notna() & (scores["kind"] != "cancelled")
        if name == REWARD or failed.sum() < FEWEST_FAILURES:
            continue
        # An outage is not the policy's doing.
        own = scores["kind"].isin(["timeout", "crash", "unreadable", "rejected"])
        if (rate := trend(run, own.astype(float), split)).direction > 0:
            yield (
                f"`{name}` fails more and more, from {rate.early:.1%} to {rate.late:.1%} of rollouts. "
                "The policy may be learning to break it: see what its `on_failure` pays."
            )
        long, usual = scores["length"][failed], scores["length"][scores["score"].notna()]
        if (
            long.mean() - STANDARD_ERRORS * long.sem() > usual.mean()
            and long.mean() > FAILED_ARE_LONGER * usual.mean()
        ):
            yield (
                f"`{name}` fails on long rollouts: {long.mean():.0f} {run.length_unit} on average, "
                f"against {usual.mean():.0f}. If they are masked, nothing pushes back on them."
            )
