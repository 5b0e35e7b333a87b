"""The three tables of evaluation. Each has a row for each component and each value of the keys."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from rewardline._pipeline.analysis.evaluation.loading import Run
from rewardline._pipeline.analysis.evaluation.statistics import mean_with_interval, pass_at
from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.scoring.advantages import FLAT_TOLERANCE

TableRow = dict[str, Any]
_CELL = ["cell", "component"]


class Cells:
    """The keys' distinct values, numbered in order. Metadata may mix types, which pandas cannot sort."""

    def __init__(self, keys: Sequence[str], *of_runs: Sequence[tuple[Any, ...]]) -> None:
        self._keys = keys
        self._values = sorted({each for values in of_runs for each in values}, key=_order)
        self._numbers = {each: number for number, each in enumerate(self._values)}

    def place(self, run: Run, values: Sequence[tuple[Any, ...]]) -> pd.DataFrame:
        """The run's scores, each with the `cell` of its group."""
        numbers = pd.Series([self._numbers[each] for each in values], run.groups.index)
        return run.scores.assign(cell=numbers.loc[run.scores["group"]].to_numpy())

    def rows(self, table: pd.DataFrame) -> list[TableRow]:
        flat = table.reset_index()
        listed = flat.astype(object).where(flat.notna(), None).to_dict("records")
        return [dict(zip(self._keys, self._values[row.pop("cell")], strict=True)) | row for row in listed]


def _order(values: tuple[Any, ...]) -> list[tuple[bool, bool, Any]]:
    return [(value is None, isinstance(value, str), 0 if value is None else value) for value in values]


def _by(frame: Any, *more: str) -> Any:
    return frame.groupby([*_CELL, *more], observed=True)


def summary(run: Run, scores: pd.DataFrame, ks: Sequence[int] | None = None) -> pd.DataFrame:
    every = _by(scores)
    of_groups = _by(scores, "group")["score"].agg(["count", "sum", "mean", "min", "max"])
    means = mean_with_interval(_by(of_groups["mean"]))
    scale = of_groups[["min", "max"]].abs().max(axis=1).clip(lower=1)
    flat = (of_groups["max"] - of_groups["min"] <= FLAT_TOLERANCE * scale).astype(float)
    table = pd.DataFrame(
        {
            "groups": means["count"],
            "rollouts": every.size(),
            "scored": every["score"].count(),
            **means[["mean", "low", "high"]],
            "std": every["score"].std(),
            "flat_rate": _by(flat.where(of_groups["count"] > 0)).mean(),
            "failure_rate": every["failed"].mean(),
            "mask_rate": every["masked"].mean(),
            "latency": every["latency"].mean(),
            "latency_p95": every["latency"].quantile(0.95),
            "tokens": every["tokens"].sum(min_count=1).astype("Int64"),
            "cost": every["cost"].sum(min_count=1),
        }
    )
    tries = scores[scores["component"].isin(run.binary)]
    counted = run.counted(tries)
    tries = tries.assign(passed=(counted >= 1).astype(float).where(counted.notna()))
    binary = _by(tries, "group")["passed"].agg(["count", "sum"])
    for k in _usual_ks(run) if ks is None else ks:
        chances = None if binary.empty else _by(pass_at(k, binary["count"], binary["sum"])).mean()
        table[f"pass@{k}"] = chances
    return table


def _usual_ks(run: Run) -> list[int]:
    """Powers of two up to the usual size of a group, and that size."""
    size = int(run.rollouts.groupby("group").size().mode().min())
    return sorted({size, *(2**power for power in range(size.bit_length()))}) if run.binary else []


def failures(scores: pd.DataFrame) -> pd.DataFrame:
    sound = _by(scores[scores["kind"].isna() & scores["score"].notna()])["length"].mean()
    found = _by(scores.dropna(subset="kind"), "kind").agg(
        failures=("masked", "size"), masked=("masked", "sum"), length=("length", "mean")
    )
    cells = found.index.droplevel("kind")
    rollouts = _by(scores).size().reindex(cells).to_numpy()
    return pd.DataFrame(
        {
            "failures": found["failures"],
            "failure_rate": found["failures"] / rollouts,
            "mask_rate": found["masked"] / rollouts,
            "failed_length": found["length"],
            "scored_length": sound.reindex(cells).to_numpy(),
        }
    )


def comparison(first: tuple[Run, pd.DataFrame], second: tuple[Run, pd.DataFrame]) -> pd.DataFrame:
    """Paired by prompt, which takes the prompts' difficulty out of the interval."""
    both = pd.concat({"first": _of_prompts(*first), "second": _of_prompts(*second)}, axis=1, join="inner")
    if both.empty:
        raise InputError(
            f"runs {first[0].name!r} and {second[0].name!r} have no scored `prompt_id` in common, "
            "under the same values of `by`"
        )
    change = mean_with_interval(_by(both["second"] - both["first"]))
    return pd.DataFrame(
        {
            "prompts": change["count"],
            **_by(both).mean(),
            "difference": change["mean"],
            **change[["low", "high"]],
        }
    )


def _of_prompts(run: Run, scores: pd.DataFrame) -> Any:
    means = _by(scores, "group")["score"].mean().dropna().reset_index()
    means = means.assign(
        component=means["component"].astype(str),
        prompt=run.groups["prompt_id"].loc[means["group"]].to_numpy(),
    )
    return _by(means, "prompt")["score"].mean()
