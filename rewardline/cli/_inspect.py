"""Commands that only read the store."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext, suppress
from functools import partial
from typing import Any

import click
from rich.console import Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text
from sqlalchemy import Connection

from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.common.json_values import sanitize_text
from rewardline._pipeline.rollouts.text import transcript
from rewardline._pipeline.store.db.connection import Database, StoreUnavailable
from rewardline._pipeline.store.db.migrate import existing_store
from rewardline._pipeline.store.fleet.heartbeats import live_workers
from rewardline._pipeline.store.queries.status import backlog, group_record, has_run, run_progress
from rewardline.cli._questions import add_questions, print_stored_questions
from rewardline.cli._terminal import STEP, json_option, out, shown, table

RUNS_SHOWN = 20
RUNS_ON_A_SCREEN = 5
WATCH_SECONDS = 2.0

# So that the tables fit 80 columns. JSON has everything.
_ONLY_IN_JSON = {"groups", "counted", "superseded", "final_batches"}
_ONLY_IF_ANY = {"assembling", "judge_tokens", "judge_cost"}
_HEADINGS = {"last_step": "step", "open_batches": "open", "judge_tokens": "tokens", "judge_cost": "cost"}


def require_run(connection: Connection, run: str) -> None:
    if not has_run(connection, run):
        raise InputError(f"the store has no run '{shown(run)}'")


@click.command()
@click.argument("run", type=sanitize_text, required=False)
@click.option(
    "--watch", is_flag=True, help="Keep it up to date until Ctrl-C. With --json, one object a line."
)
@json_option
def status(run: str | None, watch: bool, as_json: bool) -> None:
    """Progress of RUN or the latest runs, the backlog, and the live workers."""
    with closing(existing_store()) as database:
        if run:
            with database.read() as connection:
                require_run(connection, run)
        on_screen = watch and out.is_terminal and not as_json
        look = partial(_report, database, run, RUNS_ON_A_SCREEN if on_screen else RUNS_SHOWN)
        reports = _watched(look) if watch else [look()]
        with suppress(KeyboardInterrupt) if watch else nullcontext():
            if as_json:
                for report in reports:
                    click.echo(json.dumps(report))
            elif on_screen:
                with Live(console=out, auto_refresh=False) as live:
                    for report in reports:
                        live.update(_drawn(report), refresh=True)
            else:
                for report in reports:
                    out.print(_drawn(report))


def _report(database: Database, run: str | None, most_runs: int) -> dict[str, Any]:
    with database.read() as connection:
        return {
            "runs": run_progress(connection, run, most_runs),
            "backlog": backlog(connection, run),
            "workers": live_workers(connection),
        }


def _watched(look: Callable[[], dict[str, Any]]) -> Iterator[dict[str, Any]]:
    while True:
        started = time.monotonic()
        try:
            report = look()
        except StoreUnavailable as error:
            report, pause = {"error": str(error)}, WATCH_SECONDS
        else:
            pause = max(WATCH_SECONDS, 4 * (time.monotonic() - started))  # so that it never loads the store
        yield report
        time.sleep(pause)


def _drawn(report: dict[str, Any]) -> Group:
    if "error" in report:
        return Group(Text(shown(f"{report['error']}; trying again")))
    parts: list[RenderableType] = []
    for title, rows in report.items():
        parts.append(Text(f"{title}:" if rows else f"{title}: none", style="bold"))
        if rows:
            parts.append(_narrow_table(rows))
            parts += [
                Text(shown(f"{row['run']}: done, partial and failed are of its last {row['counted']} groups"))
                for row in rows
                if row.get("counted", 0) < row.get("groups", 0)
            ]
            parts.append("")
    return Group(*parts)


def _narrow_table(rows: list[dict[str, Any]]) -> Table:
    hidden = _ONLY_IN_JSON | {key for key in _ONLY_IF_ANY if not any(row.get(key) for row in rows)}
    keys = [key for key in rows[0] if key not in hidden]
    headings = [_HEADINGS.get(key, key.replace("_", " ")) for key in keys]
    drawn = table(headings, [[row[key] for key in keys] for row in rows])
    drawn.padding = (0, 0, 0, 1)
    return drawn


@click.command()
@click.argument("names", type=sanitize_text, nargs=-1, required=True, metavar="[RUN] GROUP")
@click.option("--step", type=STEP, metavar="N")
@click.option("--split", type=sanitize_text, metavar="NAME")
@click.option(
    "--questions",
    type=click.Choice(["first", "all", "none"]),
    help="Those that a judge was asked about each rollout. Default: first, or all in JSON.",
)
@json_option
def show(
    names: tuple[str, ...], step: int | None, split: str | None, questions: str | None, as_json: bool
) -> None:
    """One group, from its advantages down to the judge's question and reply. The newest match is shown."""
    if len(names) > 2:
        raise click.UsageError("give a group's id, or a run and a group's id")
    run = names[0] if len(names) == 2 else None
    with existing_store().read() as connection:
        group = group_record(connection, names[-1], run, split, step)
        if group and questions != "none":
            add_questions(connection, group, questions == "all" or (as_json and not questions))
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
    if not any("prompt" in rollout for rollout in group["rollouts"]):
        _line(prompt=group["prompt"])
    _line(reference=group["reference"])
    printed: list[dict[str, Any]] = []
    for rollout in group["rollouts"]:
        out.print()
        _line(**{key: rollout[key] for key in ("position", "reward", "advantage", "mask")}, style="bold")
        if "prompt" in rollout:
            _line(prompt=rollout["prompt"])
        messages = rollout["completion_messages"]
        _line(
            completion=f"\n{transcript(messages)}"
            if messages and len(messages) > 1
            else rollout["completion"]
        )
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
        if "turns" in rollout:
            out.print(_turn_table(rollout["turns"]))
        print_stored_questions(rollout["components"], printed)


def _turn_table(turns: list[dict[str, Any]]) -> Table:
    names = sorted(turns[0]["scores"])
    results = [key for key in ("reward", "discounted_return", "advantage") if key in turns[0]]
    return table(
        ["turn", *names, *(key.removeprefix("discounted_") for key in results)],
        [[turn["turn"], *map(turn["scores"].get, names), *map(turn.get, results)] for turn in turns],
    )


def _line(style: str | None = None, **fields: Any) -> None:
    out.print(
        "  ".join(f"{key}: {shown(value)}" for key, value in fields.items()), style=style, soft_wrap=True
    )
