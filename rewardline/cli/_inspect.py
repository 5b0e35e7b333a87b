"""Commands that only read the store."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click
from sqlalchemy import Connection

from pipeline.errors import InputError, RewardlineError
from pipeline.settings import Settings
from pipeline.store import overview
from pipeline.store.database import Database
from pipeline.store.presence import live_workers
from pipeline.store.schema import open_store
from rewardline.cli._terminal import json_option, out, shown, table

RUNS_SHOWN = 20


@contextmanager
def _reading() -> Iterator[Connection]:
    url = Settings.from_environment().database_url
    if (file := Database(url).file) and not file.exists():
        raise RewardlineError(f"there is no store at {file}; is this the right folder, or REWARDLINE_HOME?")
    with open_store(url).read() as connection:
        yield connection


@click.command()
@click.argument("run", required=False)
@json_option
def status(run: str | None, as_json: bool) -> None:
    """Progress of RUN or the latest runs, the backlog, and the live workers."""
    with _reading() as connection:
        report = {
            "runs": overview.run_progress(connection, run, RUNS_SHOWN),
            "backlog": overview.backlog(connection, run),
            "workers": live_workers(connection),
        }
    if run and not report["runs"]:
        raise InputError(f"the store has no run '{run}'")
    if as_json:
        click.echo(json.dumps(report))
        return
    for title, rows in report.items():
        out.print(f"{title}:" if rows else f"{title}: none", style="bold")
        if rows:
            out.print(
                table([key.replace("_", " ") for key in rows[0]], [list(row.values()) for row in rows]), ""
            )


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="[RUN] GROUP")
@click.option("--step", type=click.IntRange(0, 2**31 - 1), metavar="N")
@click.option("--split", metavar="NAME")
@json_option
def show(names: tuple[str, ...], step: int | None, split: str | None, as_json: bool) -> None:
    """One group, from its advantages down to the judge's own words. The newest that matches is shown."""
    if len(names) > 2:
        raise click.UsageError("give a group's id, or a run and a group's id")
    run = names[0] if len(names) == 2 else None
    with _reading() as connection:
        group = overview.group_record(connection, names[-1], run, split, step)
    if group is None:
        wanted = {"run": run, "split": split, "step": step}
        where = "".join(f", {key} {value}" for key, value in wanted.items() if value is not None)
        raise InputError(f"the store has no group '{names[-1]}'{where}")
    if as_json:
        click.echo(json.dumps(group))
        return
    _line(
        **{key: group[key] for key in ("group_id", "run", "split", "step", "rubric", "batch_id")},
        style="bold",
    )
    _line(prompt=group["prompt"])
    _line(reference=group["reference"])
    for rollout in group["rollouts"]:
        out.print()
        _line(**{key: rollout[key] for key in ("position", "reward", "advantage", "mask")}, style="bold")
        _line(completion=rollout["completion"])
        rows = [
            [
                each["component"],
                each["score"],
                each["advantage"],
                each["endpoint"],
                "\n".join(filter(None, [each["error"], each["detail"]])) or None,
            ]
            for each in rollout["components"]
        ]
        out.print(table(["component", "score", "advantage", "endpoint", "error, verdict or answer"], rows))


def _line(style: str | None = None, **fields: Any) -> None:
    out.print(
        "  ".join(f"{key}: {shown(value)}" for key, value in fields.items()), style=style, soft_wrap=True
    )
