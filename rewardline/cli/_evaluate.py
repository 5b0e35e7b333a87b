"""Commands that say what a run's record shows. They import pandas only when they run."""

import json
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from rewardline._pipeline.common.json_values import sanitize_text
from rewardline._pipeline.store.db.migrate import existing_store
from rewardline.cli._output import output
from rewardline.cli._terminal import STEP, err, json_option, out, shown, table

_SPENDING = ("latency", "latency_p95", "tokens", "cost")
_HEALTH = ("rollouts", "scored", "flat_rate", "failure_rate", "mask_rate", *_SPENDING)

_by_option = click.option(
    "--by",
    multiple=True,
    default=["split"],
    type=sanitize_text,
    metavar="KEY",
    help="split (the default), step, rubric, prompt_id, or a key of metadata. May be repeated.",
)


def _choice_options(command: Callable[..., None]) -> Callable[..., None]:
    command = click.option("--last-step", type=STEP, metavar="N", help="Only up to this step.")(command)
    command = click.option("--first-step", type=STEP, metavar="N", help="Only from this step.")(command)
    return click.option("--split", type=sanitize_text, metavar="NAME", help="Only this split.")(command)


@click.command()
@click.argument("run", type=sanitize_text)
@_by_option
@click.option("--k", type=click.IntRange(1), multiple=True, metavar="K", help="For pass@k. May be repeated.")
@_choice_options
@json_option
def evaluate(run: str, by: tuple[str, ...], k: tuple[int, ...], as_json: bool, **choice: Any) -> None:
    """Each component of RUN: its mean and 95% interval, pass@k, failures, flat groups and costs."""
    from rewardline._pipeline.analysis.evaluation.loading import RunFilter
    from rewardline._pipeline.analysis.evaluation.query import Evaluation

    question = Evaluation(_listed(by), RunFilter(run, **choice))
    summary, failures, turns = question.summary(k or None), question.failures(), question.turns()
    if as_json:
        click.echo(
            json.dumps({"summary": summary, "failures": failures} | ({"turns": turns} if turns else {}))
        )
        return
    names = list(summary[0])
    keys = names[: names.index("component") + 1]
    _print(summary, [name for name in names if name not in _HEALTH])
    _print(summary, [*keys, *_HEALTH])
    for rows in filter(None, [turns, failures]):
        _print(rows, list(rows[0]))


@click.command()
@click.argument("first", type=sanitize_text)
@click.argument("second", type=sanitize_text)
@_by_option
@_choice_options
@json_option
def compare(first: str, second: str, by: tuple[str, ...], as_json: bool, **choice: Any) -> None:
    """Two runs on their common prompts. The difference is SECOND less FIRST, with its 95% interval."""
    from rewardline._pipeline.analysis.evaluation.loading import RunFilter
    from rewardline._pipeline.analysis.evaluation.query import Evaluation

    rows = Evaluation(_listed(by), RunFilter(first, **choice), RunFilter(second, **choice)).comparison()
    click.echo(json.dumps(rows)) if as_json else _print(rows, list(rows[0]))


@click.command()
@click.argument("run", type=sanitize_text)
@click.option("--out", "path", type=Path, required=True, metavar="FILE", help="The HTML file to write.")
@click.option(
    "--correct",
    type=sanitize_text,
    metavar="COMPONENT",
    help="The one that means correctness. Default: any `math`, or else the first 0/1 function.",
)
@_choice_options
def report(run: str, path: Path, correct: str | None, **choice: Any) -> None:
    """One HTML page on what RUN's reward teaches, with warnings of reward hacking."""
    from rewardline._pipeline.analysis.evaluation.loading import RunFilter
    from rewardline._pipeline.analysis.report.page import make_report

    with (
        closing(existing_store()) as database,
        output(path, [database.file] if database.file else []) as write,
    ):
        with database.read() as connection:
            made = make_report(connection, RunFilter(run, **choice), correct)
        write(lambda stream: stream.write(made.html.encode()))
    for warning in made.warnings:
        err.print(shown(f"warning: {warning}"), soft_wrap=True)
    err.print(shown(f"wrote {path}"), soft_wrap=True)


def _listed(by: Sequence[str]) -> list[str]:
    return [key.strip() for each in by for key in each.split(",")]


def _print(rows: list[dict[str, Any]], names: Sequence[str]) -> None:
    known = [name for name in names if any(row[name] is not None for row in rows)]
    out.print(table([shown(name) for name in known], ([row[name] for name in known] for row in rows)))
    out.print()
