"""A run at a glance: its curves, its failures and its spending."""

from collections import Counter, defaultdict
from typing import Any

import pandas as pd

from rewardline._pipeline.viewer.charts import Chart, chart
from rewardline._pipeline.viewer.summaries import RunSummary

_STEP = ["split", "step"]


def score_curves(summary: RunSummary, groups: pd.DataFrame) -> list[Chart]:
    """The reward and each component, as the mean of these groups' means."""
    link, rubrics = {"path": "groups"}, _changes(summary.listed, "rubric_hash")
    changes = {step: ["the rubric changed"] for step in rubrics}
    charts = []
    for name in summary.names:
        own = summary.of_component(name)[["mean", "version"]]
        versions = _changes(summary.listed[[*_STEP, "rubric"]].join(own, how="inner"), "version")
        for step in versions:
            changes.setdefault(step, []).append(f"{name} changed")
        means = groups[_STEP].join(own["mean"]).groupby(_STEP)["mean"].mean()
        said = {step: f"{name} changed to {version}" for step, version in versions.items()}
        charts.append(chart(name, means, link | {"component": name}, changes=said))
    said = {step: ", ".join(each) for step, each in changes.items()}
    reward = chart("reward", groups.groupby(_STEP)["mean"].mean(), link, changes=said)
    return list(filter(None, [reward, *charts]))


def _changes(groups: pd.DataFrame, column: str) -> dict[int, str]:
    """The steps at which a rubric has a value that it did not have at its step before."""
    seen: dict[str, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    distinct = (
        groups[["rubric", "step", column]].dropna().drop_duplicates().sort_values("step", kind="stable")
    )
    for rubric, step, value in distinct.itertuples(index=False):
        seen[rubric][step].append(value)
    found = {}
    for steps in seen.values():
        before = next(iter(steps.values()))[:1]
        for step, values in steps.items():
            if new := [value for value in values if value not in before]:
                found[step] = new[-1]
            before = values
    return found


def health_curves(summary: RunSummary, groups: pd.DataFrame) -> list[Chart]:
    done = groups[groups["masked"].notna()]
    by_step, parts = done.groupby(_STEP), summary.digest.components
    sums = by_step[["size", "failed", "masked", "disputed"]].sum()
    spent = parts.groupby("member").agg(
        tokens=("tokens", "sum"), cost=("cost", "sum"), wait=("longest_wait", "max")
    )
    spent = done[_STEP].join(spent).groupby(_STEP).agg({"tokens": "sum", "cost": "sum", "wait": "max"})
    money = "cost" if spent["cost"].any() else "tokens"
    listing, timing = {"path": "groups"}, {"path": "timing"}
    shares = {
        "failed": "rollouts with a failure",
        "masked": "masked rollouts",
        "disputed": "rollouts with a disagreement",
    }
    charts = [
        chart("length in tokens", by_step["length"].mean(), listing | {"sort": "longest"}),
        chart("length in characters", by_step["characters"].mean(), listing | {"sort": "longest"}),
        chart("flat groups", by_step["flat"].mean(), listing | {"only": "flat"}, "share"),
        *(
            chart(title, sums[name] / sums["size"], listing | {"only": name}, "share")
            for name, title in shares.items()
            if sums[name].any()
        ),
        chart(f"{money} of a step", spent[money], listing, money) if spent[money].any() else None,
        chart("longest wait", spent["wait"], timing, "seconds"),
        chart("longest work", by_step["slowest"].max(), timing, "seconds"),
    ]
    return list(filter(None, charts))


def failure_rows(summary: RunSummary, groups: pd.DataFrame) -> list[dict[str, Any]]:
    """By component and kind, the most frequent first, each with the message that most groups have."""
    failures = summary.digest.failures.join(groups["step"], on="member", how="inner")
    rows = []
    for (component, kind), found in failures.groupby(["component", "kind"]):
        [(message, _)] = Counter(found["error"]).most_common(1)
        rows.append(
            {
                "component": component,
                "kind": kind,
                "count": int(found["count"].sum()),
                "last_step": int(found["step"].max()),
                "message": message.removeprefix(f"{kind}: "),
            }
        )
    return sorted(rows, key=lambda row: -row["count"])


def spending_rows(summary: RunSummary, groups: pd.DataFrame) -> list[dict[str, Any]]:
    parts = summary.digest.components
    sums = parts[parts["member"].isin(groups.index)].groupby("component")[["tokens", "cost"]].sum()
    return list(sums[sums["tokens"] + sums["cost"] > 0].reset_index().to_dict("records"))
