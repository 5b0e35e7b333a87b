"""The page, from a run."""

import re
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import pandas as pd
from jinja2 import Environment, StrictUndefined
from sqlalchemy import Connection

from rewardline._pipeline.analysis.evaluation import tables
from rewardline._pipeline.analysis.evaluation.loading import REWARD, Run, RunFilter, key_values, load_run
from rewardline._pipeline.analysis.report import plots
from rewardline._pipeline.analysis.report.coverage import caveats, check_rows
from rewardline._pipeline.analysis.report.disagreements import disagreements
from rewardline._pipeline.analysis.report.failures import failure_examples
from rewardline._pipeline.analysis.report.roles import Roles, correlations_within, roles_of
from rewardline._pipeline.analysis.report.ties import ties_of
from rewardline._pipeline.analysis.report.trends import splits_of
from rewardline._pipeline.analysis.report.warnings import checks_of
from rewardline._pipeline.scoring.advantages import FLAT_TOLERANCE

# XML has no place for these, so one in the name of a split would blank a whole figure.
_CONTROL = re.compile(r"[\x00-\x1f\ufffe\uffff]")


@dataclass(frozen=True)
class Report:
    html: str
    warnings: list[str]


def make_report(connection: Connection, choice: RunFilter, correct: str | None) -> Report:
    run = load_run(connection, choice)
    run.groups["split"] = run.groups["split"].map(lambda name: _CONTROL.sub("\ufffd", name))
    roles, splits = roles_of(run, correct), key_values(connection, run, ["split"])
    cells = tables.Cells(["split"], splits)
    scores, checks = cells.place(run, splits), checks_of(run, roles)
    warnings = [check.text for check in checks if check.result == "warning"]
    unseen = list(caveats(connection, choice, run, checks))
    summary = tables.summary(run, scores)
    with plots.style():
        figures = _figures(run, roles)
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(number=_number, percent=_percent)
    html = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8")).render(
        run=run,
        steps=run.groups["step"],
        roles=roles,
        warnings=warnings,
        caveats=unseen,
        checks=check_rows(checks),
        undrawn=splits_of(run)[plots.MOST_SPLITS :],
        summary=cells.rows(summary),
        ks=[name for name in summary if name.startswith("pass@")],
        failures=cells.rows(tables.failures(scores)),
        examples=failure_examples(connection, run),
        disagreements=list(disagreements(connection, run, roles)),
        ties=ties_of(run, roles),
        uses_gdpo=all(rubric.advantage.estimator == "gdpo" for rubric in run.rubrics.values()),
        **figures,
    )
    return Report(html, warnings + unseen)


def _figures(run: Run, roles: Roles) -> dict[str, str]:
    group = run.rollouts["group"]
    values = roles.values.assign(**{f"({run.length_unit})": run.rollouts["length"]})
    rewards, of_reward = run.rollouts["reward"].groupby(group), run.scores[run.scores["component"] == REWARD]
    health = {
        "flat groups": (rewards.max() - rewards.min() <= FLAT_TOLERANCE)
        .astype(float)
        .where(rewards.count() > 0),
        "rollouts with a failure": of_reward["failed"].groupby(of_reward["group"]).mean(),
        "masked rollouts": of_reward["masked"].groupby(of_reward["group"]).mean(),
    }
    scaled = values / values.abs().max()  # or the products of huge scores overflow
    both: dict[str, pd.DataFrame] = {
        "within groups: what the policy learns from": correlations_within(scaled, group),
        "over all rollouts": scaled.corr(),
    }
    return {
        "curves": plots.curves(run, dict(values.groupby(group).mean().items())),
        "health": plots.curves(run, health, shares=True),
        "correlations": plots.correlations(both),
    }


def _number(value: Any) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if isinstance(value, int) or 1000 <= abs(value) < 1e12 else f"{value:.3g}"


def _percent(part: float | None, whole: float = 1) -> str:
    return f"{part / whole:.1%}" if part is not None and whole else "-"
