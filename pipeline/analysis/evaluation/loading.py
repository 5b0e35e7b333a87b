"""A run's numbers as data frames: what the views show of its aggregated groups, without their texts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.common.json_values import to_json
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.dataset_rows import column
from rewardline._pipeline.store.queries.evaluation import (
    NamedRows,
    RunFilter,
    aggregated_groups,
    all_have_lengths,
    component_scores,
    metadata_of,
    rollout_rewards,
)
from rewardline._pipeline.store.queries.status import has_run
from rewardline._pipeline.store.rows.rubrics import load_rubric

__all__ = ["OWN_KEYS", "REWARD", "Run", "RunFilter", "key_values", "load_run"]

REWARD = "(reward)"
OWN_KEYS = ("split", "step", "rubric", "prompt_id")
GROUPS_IN_A_PAGE = 1024


@dataclass(frozen=True)
class Run:
    name: str
    groups: pd.DataFrame
    """By id: `name`, `rubric_hash` and OWN_KEYS."""
    rollouts: pd.DataFrame
    """By id: `group`, `position`, `reward` (NaN if masked) and `length`."""
    scores: pd.DataFrame
    """`component`, `score`, `failed`, `kind`, `tokens`, `cost`, `latency`; and `rollout`, with its `group`,
    `length` and `masked`.

    The reward is among them as REWARD. It sums its components' tokens and cost, and has `failed` if any of
    them has, but has a `kind` only for a failure of its own expression.
    """
    length_unit: str
    rubrics: dict[str, Rubric]

    @cached_property
    def components(self) -> list[str]:
        return list(self.scores["component"].cat.categories)

    def counted(self, scores: pd.DataFrame) -> Any:
        """The column `score`, with each failure as the number that its rubric makes of it, if any."""
        failed = scores[scores["kind"].notna() & (scores["component"] != REWARD)]
        hashes = self.groups["rubric_hash"].loc[failed["group"]]
        policies = (
            self.rubrics[each].source_of(name).policy(kind)
            for each, name, kind in zip(hashes, failed["component"], failed["kind"], strict=True)
        )
        numbers = [np.nan if isinstance(policy, str) else policy for policy in policies]
        return scores["score"].fillna(pd.Series(numbers, failed.index, dtype=float))

    @cached_property
    def binary(self) -> list[str]:
        """The components whose every score is 0 or 1."""
        scored = self.scores.dropna(subset="score")
        only = scored["score"].isin([0, 1]).groupby(scored["component"], observed=True).all()
        return list(only.index[only])


def load_run(connection: Connection, choice: RunFilter, most: int | None = None) -> Run:
    """`most` limits the groups of each split, to a random sample that a growing run mostly keeps."""
    if not has_run(connection, choice.run):
        raise InputError(f"the store has no run {choice.run!r}")
    found = _frame(aggregated_groups(connection, choice)).set_index("id")
    if found.empty:
        which = "" if choice == RunFilter(choice.run) else " of that split and those steps"
        raise InputError(f"run {choice.run!r} has no scored group{which}")
    if most:
        shuffled = found.iloc[pd.util.hash_array(found.index.to_numpy()).argsort()]
        found = shuffled.groupby("split").head(most).sort_index()
    rubrics = {each: load_rubric(connection, each) for each in found["rubric_hash"].unique()}
    names = [*dict.fromkeys(name for rubric in rubrics.values() for name in rubric.weights), REWARD]

    in_tokens = all_have_lengths(connection, choice)
    each_rollout = (
        pd.concat(
            _frame(rollout_rewards(connection, page, in_tokens)).astype({"reward": float, "length": float})
            for page in _pages(found["member"])
        )
        .set_index("id")
        .sort_index()
    )
    kinds = {"component": pd.CategoricalDtype(names), "error_kind": object}
    kinds |= dict.fromkeys(["score", "tokens", "cost", "latency"], float)
    each_score = pd.concat(
        _frame(component_scores(connection, page)).astype(kinds) for page in _pages(found.index)
    )
    each_score = _with_rewards(
        each_score.rename(columns={"rollout_id": "rollout", "error_kind": "kind"}), each_rollout
    )
    return Run(choice.run, found, each_rollout, each_score, "tokens" if in_tokens else "characters", rubrics)


def _with_rewards(found: pd.DataFrame, each_rollout: pd.DataFrame) -> pd.DataFrame:
    found = found[found["rollout"].isin(each_rollout.index)]  # not those that another has replaced
    found = found.assign(failed=found["kind"].notna())
    totals = (
        found.groupby("rollout")[["tokens", "cost", "failed"]].sum(min_count=1).reindex(each_rollout.index)
    )
    broken = each_rollout.pop("broken").astype(bool)
    rewards = totals.assign(
        component=REWARD,
        score=each_rollout["reward"],
        kind=np.where(broken, "invalid", np.array(None)),
        failed=broken | (totals["failed"] > 0),
    )
    rewards = rewards.rename_axis("rollout").reset_index().astype({"component": found["component"].dtype})
    both = pd.concat([found, rewards], ignore_index=True)
    theirs = each_rollout.loc[both["rollout"]]
    return both.assign(
        group=theirs["group"].to_numpy(),
        length=theirs["length"].to_numpy(),
        masked=theirs["reward"].isna().to_numpy(),
    )


def key_values(connection: Connection, run: Run, keys: Sequence[str]) -> list[tuple[Any, ...]]:
    """For each group, its value of each key. A key that is not one of OWN_KEYS is looked up in `metadata`."""
    columns: dict[str, list[Any]] = {key: run.groups[key].tolist() if key in OWN_KEYS else [] for key in keys}
    in_metadata = [key for key in columns if key not in OWN_KEYS]
    for page in _pages(run.groups.index) if in_metadata else ():
        found = metadata_of(connection, page)
        for key in in_metadata:
            values = (column(found.get(group, {}), key.removeprefix("metadata.")) for group in page)
            columns[key] += [to_json(each) if isinstance(each, list | dict) else each for each in values]
    for key in in_metadata:
        if all(value is None for value in columns[key]):
            lack = f"no group of run {run.name!r} has {key!r}"
            raise InputError(f"by: {lack}; the other keys are {', '.join(OWN_KEYS)}")
    return list(zip(*columns.values(), strict=True)) if keys else [()] * len(run.groups)


def _frame(found: NamedRows) -> pd.DataFrame:
    return pd.DataFrame.from_records([tuple(row) for row in found.all()], columns=list(found.keys()))


def _pages(ids: Any) -> Iterator[list[int]]:
    listed = np.asarray(ids).tolist()
    return (listed[start : start + GROUPS_IN_A_PAGE] for start in range(0, len(listed), GROUPS_IN_A_PAGE))
