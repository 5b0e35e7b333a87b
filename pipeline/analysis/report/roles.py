"""Which components say whether a rollout is right, and which give an opinion."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd

from rewardline._pipeline.analysis.evaluation.loading import Run
from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.templates import ExpressionError


@dataclass(frozen=True)
class Roles:
    rules: list[str]
    opinions: list[str]
    values: pd.DataFrame
    """By rollout, a column for each component."""
    signs: dict[str, int]
    """-1 for a component with a negative weight, whose lower scores are the better."""


def roles_of(run: Run, correct: str | None) -> Roles:
    roles, signs = {}, {}
    for rubric in run.rubrics.values():
        for name, weight in weights_by_step(run, rubric).sum().items():
            roles[name], signs[name] = rubric.source_of(name).role, -1 if weight < 0 else 1
    if correct is not None and correct not in roles:
        raise InputError(f"--correct: run {run.name!r} has no component {correct!r}, only {', '.join(roles)}")
    own = [name for name in roles if roles[name] == "by_values"]
    checks = [name for name in own if name in run.binary and signs[name] > 0]
    rules = [correct] if correct else [name for name in roles if roles[name] == "correctness"] or checks[:1]
    opinions = [
        name
        for name in roles
        if name not in rules and (roles[name] == "opinion" or (name in own and name not in run.binary))
    ]
    scores = run.scores
    grid = np.full((len(run.rollouts), len(run.components)), np.nan)
    grid[run.rollouts.index.get_indexer(scores["rollout"]), scores["component"].cat.codes] = scores["score"]
    values = pd.DataFrame(grid, run.rollouts.index, run.components)
    return Roles(rules, opinions, values, signs)


def weights_by_step(run: Run, rubric: Rubric) -> pd.DataFrame:
    """A column for each score. A step at which the weights fail has no rewards, and no row."""
    rows = {}
    for step in run.groups["step"].unique().tolist():
        with suppress(ExpressionError):
            rows[step] = rubric.weights_at(step)
    return pd.DataFrame(list(rows.values()), list(rows), list(rubric.weights), float)


def within(values: pd.DataFrame, *sets: pd.Series) -> pd.DataFrame:
    """Less the mean of their set. A policy learns only from how the rollouts of a group differ."""
    together = values.groupby(list(sets), dropna=False)
    varies = together.transform("max") > together.transform("min")  # or rounding error would pass for signal
    return (values - together.transform("mean")) * varies


def correlations_within(values: pd.DataFrame, sets: pd.Series) -> pd.DataFrame:
    """Each pair is centred over the rollouts that have both, since a gated component has only some."""
    table = pd.DataFrame(np.nan, values.columns, values.columns)
    for first, second in combinations_with_replacement(values.columns, 2):
        both = pd.DataFrame({"first": values[first], "second": values[second]}).dropna()
        found = within(both, sets.loc[both.index]).corr().iloc[0, 1]
        table.loc[first, second] = table.loc[second, first] = found
    return table
