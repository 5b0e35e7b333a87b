"""How often the reward ties two rollouts of a group that GDPO would tell apart."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rewardline._pipeline.analysis.evaluation.loading import Run
from rewardline._pipeline.analysis.report.roles import Roles, weights_by_step

SAME_REWARD = 1e-9
# Well above the traces that GDPO's epsilon leaves between equal sums.
SAME_ADVANTAGE, EPSILON = 0.01, 1e-4


@dataclass(frozen=True)
class Ties:
    pairs: int
    tied: int
    told_apart: int
    groups: int
    groups_affected: int


def ties_of(run: Run, roles: Roles) -> Ties:
    valid = run.rollouts.dropna(subset="reward").assign(gdpo=_gdpo(run, roles))
    same_reward = _clusters(valid["group"], valid["reward"], SAME_REWARD)
    same_advantage = _clusters(same_reward, valid["gdpo"], SAME_ADVANTAGE)
    split = same_advantage.groupby(same_reward).transform("nunique") > 1
    tied = _pairs(same_reward)
    affected = valid["group"].loc[split.index[split]].nunique()
    return Ties(
        _pairs(valid["group"]), tied, tied - _pairs(same_advantage), valid["group"].nunique(), affected
    )


def _gdpo(run: Run, roles: Roles) -> pd.Series:
    total = pd.Series(0.0, run.rollouts.index)
    used = run.groups["rubric_hash"].loc[run.rollouts["group"]].to_numpy()
    failures = run.scores[run.scores["kind"].notna() & ~run.scores["masked"]]
    for rubric_hash, rubric in run.rubrics.items():
        ours = run.rollouts[(used == rubric_hash) & run.rollouts["reward"].notna()]
        weights = weights_by_step(run, rubric).loc[run.groups["step"].loc[ours["group"]]]
        for name in rubric.weights:
            values = roles.values[name].loc[ours.index].copy()
            failed = failures[(failures["component"] == name) & failures["rollout"].isin(ours.index)]
            policies = failed.set_index("rollout")["kind"].map(rubric.source_of(name).policy).astype(object)
            neutral = policies == "neutral"
            values.loc[policies.index[~neutral]] = policies[~neutral].astype(float)
            means = values.groupby(ours["group"]).transform("mean")
            values.loc[policies.index[neutral]] = means.loc[policies.index[neutral]]
            scaled = (values - means) / (values.groupby(ours["group"]).transform("std") + EPSILON)
            total.loc[ours.index] += weights[name].to_numpy() * scaled.fillna(0)
    return total


def _clusters(sets: pd.Series, values: pd.Series, tolerance: float) -> pd.Series:
    """Numbers the runs of nearly equal values within each set."""
    ordered = pd.DataFrame({"set": sets, "value": values}).sort_values(["set", "value"])
    steps = ordered.diff()
    return ((steps["set"] != 0) | (steps["value"] > tolerance)).cumsum()


def _pairs(sets: pd.Series) -> int:
    sizes = sets.value_counts().to_numpy()
    return int(np.sum(sizes * (sizes - 1) // 2))
