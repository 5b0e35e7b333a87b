"""A run's numbers, boiled down to a few for each group, so that a long run fits in memory."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from rewardline._pipeline.analysis.evaluation.loading import REWARD
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.scoring.advantages import FLAT_TOLERANCE
from rewardline._pipeline.store.queries.evaluation import NamedRows
from rewardline._pipeline.store.queries.viewer import reward_numbers, score_numbers
from rewardline._pipeline.store.rows.rubrics import UnreadableRubric, load_rubric

_NUMBERS = ("reward", "length", "characters", "score", "tokens", "cost", "wait", "work")
_WHOLE_NUMBERS = ("member", "group", "rollout", "step", "size")


@dataclass(frozen=True)
class Digest:
    """Of groups that have their results. Those never change: a retry makes a new member."""

    outcomes: pd.DataFrame
    """By member: the reward's `mean`, `low` and `high`, whether it is `flat`, the mean `length` and
    `characters`, how many rollouts are `masked`, `failed` and `disputed`, and the `slowest` score's work."""
    components: pd.DataFrame
    """For each `member` and `component`: `mean`, `low`, `high`, `tokens`, `cost`, `version`, and the sum and
    the maximum of `wait` and `work` over its `timed` scores."""
    failures: pd.DataFrame
    """For each `member`, `component` and `kind`: their `count`, and the first `error`."""

    @staticmethod
    def of(parts: Sequence["Digest"], members: pd.Index) -> "Digest":
        """The parts together, for these members alone."""

        def together(frames: list[pd.DataFrame]) -> pd.DataFrame:
            return pd.concat([each for each in frames if len(each)] or frames[:1])

        outcomes = together([part.outcomes for part in parts])
        components = together([part.components for part in parts])
        failures = together([part.failures for part in parts])
        return Digest(
            outcomes[outcomes.index.isin(members)],
            components[components["member"].isin(members)].reset_index(drop=True),
            failures[failures["member"].isin(members)].reset_index(drop=True),
        )


@dataclass(frozen=True)
class RunSummary:
    listed: pd.DataFrame
    """By member: `group`, `status` (none until it has results), its key, and its rubric."""
    digest: Digest

    @cached_property
    def groups(self) -> pd.DataFrame:
        return self.listed.join(self.digest.outcomes)

    @cached_property
    def unread(self) -> int:
        return int(self.listed["status"].count()) - len(self.digest.outcomes)

    @cached_property
    def names(self) -> list[str]:
        return sorted(self.digest.components["component"].unique())

    @cached_property
    def splits(self) -> list[str]:
        return sorted(self.listed["split"].unique(), key=lambda split: (split != "train", split))

    def of_component(self, name: str) -> pd.DataFrame:
        """By member."""
        return self.digest.components[self.digest.components["component"] == name].set_index("member")


def frame(found: NamedRows) -> pd.DataFrame:
    """With the same types whether or not it has rows, or a column has values."""
    names = list(found.keys())
    columns = list(zip(*found.all(), strict=True)) or [()] * len(names)
    kinds = {name: float if name in _NUMBERS else int if name in _WHOLE_NUMBERS else object for name in names}
    return pd.DataFrame(
        {
            name: pd.Series(np.array(values, kinds[name]), dtype=kinds[name])
            for name, values in zip(names, columns, strict=True)
        }
    )


def read_digest(connection: Connection, listed: pd.DataFrame) -> Digest:
    rollouts = frame(reward_numbers(connection, listed.index.tolist())).set_index("rollout")
    scores = frame(score_numbers(connection, listed["group"].tolist()))
    scores = scores.join(rollouts["member"], on="rollout", how="inner")  # some may just have been pruned
    rubrics = {}
    for each in listed["rubric_hash"].unique():
        with suppress(UnreadableRubric):
            rubrics[each] = load_rubric(connection, each)

    failed = scores[scores["kind"].notna()]
    broken = rollouts[rollouts["error"].notna()].assign(component=REWARD, kind="invalid")
    rollouts = rollouts.assign(
        masked=rollouts["reward"].isna(),
        failed=rollouts.index.isin(failed["rollout"]) | rollouts["error"].notna(),
        disputed=rollouts.index.isin(list(_disputed(scores, listed["rubric_hash"], rubrics))),
    )
    outcomes = rollouts.groupby("member").agg(
        mean=("reward", "mean"),
        low=("reward", "min"),
        high=("reward", "max"),
        **{name: (name, "mean") for name in ("length", "characters")},
        **{name: (name, "sum") for name in ("masked", "failed", "disputed")},
    )
    flat = outcomes["high"] - outcomes["low"] <= FLAT_TOLERANCE
    outcomes = outcomes.assign(
        flat=flat.astype(float).where(outcomes["mean"].notna()),
        slowest=scores.groupby("member")["work"].max(),
    )
    components = scores.groupby(["member", "component"], as_index=False).agg(
        mean=("score", "mean"),
        low=("score", "min"),
        high=("score", "max"),
        **{name: (name, "sum") for name in ("tokens", "cost", "wait", "work")},
        longest_wait=("wait", "max"),
        longest_work=("work", "max"),
        timed=("work", "count"),
        version=("version", "last"),
    )
    for name in ("component", "version"):  # one copy of each text
        shared = {each: each for each in components[name].dropna().unique()}
        components[name] = pd.Series([shared.get(each) for each in components[name].tolist()], dtype=object)
    key = ["member", "component", "kind"]
    failures = pd.concat([each[[*key, "error"]].astype({"kind": object}) for each in (failed, broken)])
    counts = failures.groupby(key, as_index=False).agg(count=("error", "size"), error=("error", "first"))
    return Digest(outcomes.reindex(listed.index), components, counts)


def _disputed(scores: pd.DataFrame, hashes: pd.Series, rubrics: Mapping[str, Rubric]) -> Iterator[int]:
    """The rollouts that a check of correctness passes and an opinion fails, or the other way round."""
    for rubric_hash, rubric in rubrics.items():
        roles = {name: rubric.source_of(name).role for name in rubric.weights}
        own = [name for name in roles if roles[name] == "by_values"]
        rules = [name for name in roles if roles[name] == "correctness"] or own[:1]
        opinions = [name for name in roles if roles[name] == "opinion"] or [n for n in own if n not in rules]
        ours = scores[scores["member"].isin(hashes.index[hashes == rubric_hash])]
        sides = {
            name: _sides(ours[ours["component"] == name], rubric.weights[name]) for name in rules + opinions
        }
        for rule, opinion in ((rule, opinion) for rule in rules for opinion in opinions):
            product = sides[rule] * sides[opinion]
            yield from product.index[product < 0]


def _sides(scores: pd.DataFrame, weight: float) -> pd.Series:
    """By rollout, above 0 for a pass. Off the scale from 0 to 1, the line is the group's median."""
    values, members = scores["score"], scores["member"]
    off_scale = ((values < 0) | (values > 1)).groupby(members).transform("any")
    line = values.groupby(members).transform("median").where(off_scale, 0.5)
    return ((values - line) * (-1 if weight < 0 else 1)).set_axis(scores["rollout"])
