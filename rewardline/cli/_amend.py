"""Commands that change what the store holds."""

import re
import sys
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import get_args

import click

from rewardline._pipeline.client.polling import Poller
from rewardline._pipeline.client.session import Session
from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.common.json_values import sanitize_text
from rewardline._pipeline.common.settings import Settings
from rewardline._pipeline.common.worker_kinds import AGGREGATOR_QUEUE
from rewardline._pipeline.config.loading import load_config
from rewardline._pipeline.rollouts.types import Backlog, FailureKind
from rewardline._pipeline.store.admin.cancel import cancel_run, still_open
from rewardline._pipeline.store.admin.prune import PruneFilter, count_old, prune_old
from rewardline._pipeline.store.admin.retry import open_retries, retry_failures
from rewardline._pipeline.store.db.connection import Database
from rewardline._pipeline.store.db.dialects import database_time
from rewardline._pipeline.store.db.migrate import existing_store
from rewardline._pipeline.store.fleet.heartbeats import live_workers
from rewardline._pipeline.store.queries import failures, status
from rewardline._pipeline.store.rows.runs import forget_versions
from rewardline.cli._inspect import require_run
from rewardline.cli._terminal import STEP, out, shown, table

# No minutes, which someone would type for months.
SECONDS_IN = {"h": 3600, "d": 86400, "w": 7 * 86400}


@click.command()
@click.argument("run", type=sanitize_text)
@click.option("--step", type=STEP, metavar="N")
@click.option("--split", type=sanitize_text, metavar="NAME")
@click.option(
    "--kind",
    "kinds",
    type=click.Choice(get_args(FailureKind)),
    multiple=True,
    help="Only failures of this kind. May be repeated.",
)
@click.option(
    "--config",
    "config_path",
    type=Path,
    metavar="FILE",
    help="Take the run's budget from it, start workers if no broker is set, and wait for the scores.",
)
def retry(
    run: str, step: int | None, split: str | None, kinds: tuple[str, ...], config_path: Path | None
) -> None:
    """Score RUN's failures again, in batches that supersede theirs.

    Without --config it only queues them. With it, exit code 1 means that some have failed again.
    """
    config = load_config(config_path) if config_path else None
    wanted = failures.Selection(run, step, split, kinds)
    with closing(existing_store()) as database:
        with database.read() as connection:
            require_run(connection, run)
            if not (failures.failed_groups(connection, wanted) or open_retries(connection, run)):
                which = "failures" if wanted == failures.Selection(run) else "such failures"
                _say(f"run {run}: its final batches hold no {which}")
                return
        if config is None:
            with database.write() as connection:
                forget_versions(connection, run)  # its function may have been mended since
            _queue(database, wanted, None)
            idle = "no worker is running, so they wait; to start workers and see them done, add --config"
            _say(f"follow them with `rewardline status {run}`" if _queues_served(database) else idle)
            return
        with closing(Session(config, Settings.from_environment())) as session:
            session.register_run(run)
            _queue(database, replace(wanted, setup=session.setup), session)
            _await_retries(session, run)
        with database.read() as connection:
            left = failures.failure_counts(connection, replace(wanted, kinds=()))
    if left:
        out.print(table(["component", "kind", "still failed", "for example"], left))
        sys.exit(1)
    _say("all are scored")


def _queue(database: Database, wanted: failures.Selection, session: Session | None) -> None:
    with database.read() as connection:
        spent = failures.budget_is_spent(connection, wanted.run)
        of_budget = spent and "budget" in (wanted.kinds or ["budget"])
        if of_budget and failures.failed_groups(connection, replace(wanted, kinds=("budget",))):
            raise InputError(
                f"run '{shown(wanted.run)}' has spent its budget; "
                "pass --config with a higher `budget`, or choose other failures with --kind"
            )
    if spent:
        _say(f"run {wanted.run} has spent its budget, so whatever needs a judge will fail as `budget`")

    def send(backlog: list[Backlog]) -> None:
        if session:  # otherwise workers find the work in SQL within a second
            session.send(backlog)

    queued = retry_failures(database, wanted, send)
    _say(f"run {wanted.run}: queued again: {_listed(vars(queued))}")


def _await_retries(session: Session, run: str) -> None:
    def look() -> bool | None:
        session.check_health(run)
        with session.database.read() as connection:
            return None if open_retries(connection, run) else True

    Poller("the retries", None).until(look)


@click.command()
@click.argument("run", type=sanitize_text)
def cancel(run: str) -> None:
    """Stop RUN: all its pending work is recorded as `cancelled`, and its batches become final."""
    with closing(existing_store()) as database:
        with database.read() as connection:
            require_run(connection, run)
        done = cancel_run(database, run)
        if not (done.groups or done.sealed or done.batch_ids):
            _say(f"run {run}: nothing is open")
            return
        _say(
            f"run {run}: {_listed({'groups cut short': done.groups, 'assembling groups ended': done.sealed})}"
        )

        def look() -> list[str] | None:
            with database.read() as connection:
                left = still_open(connection, done.batch_ids)
            return None if left and AGGREGATOR_QUEUE in _queues_served(database) else left

        if Poller("the batches", None).until(look):
            _say("no aggregator is running; its batches become final as soon as one does")
        else:
            _say("its batches are final")


def _seconds(_context: click.Context, _parameter: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if not (found := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([hdw])", text.strip().lower())):
        raise click.BadParameter("should be hours, days or weeks, such as 12h, 30d or 2w")
    return float(found[1]) * SECONDS_IN[found[2]]


@click.command()
@click.argument("run", type=sanitize_text, required=False)
@click.option("--older-than", "age", callback=_seconds, metavar="AGE", help="Such as 12h, 30d or 2w.")
@click.option(
    "--verdicts", is_flag=True, help="Also stored verdicts of that age, which then cost money again."
)
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@click.option("--yes", is_flag=True, help="Do not ask.")
def prune(run: str | None, age: float | None, verdicts: bool, dry_run: bool, yes: bool) -> None:
    """Drop final batches, of RUN or past an age or both, with their groups. Open work stays."""
    if run is None and age is None:
        raise click.UsageError("give a run, --older-than, or both")
    if verdicts and run is not None:
        raise click.UsageError("all runs share the stored verdicts; use --verdicts with --older-than alone")
    with closing(existing_store()) as database:
        with database.read() as connection:
            if run is not None:
                require_run(connection, run)
            old = PruneFilter(run, database_time(connection) - (age or 0), verdicts)
            going = count_old(connection, old) if dry_run or not yes else None
            open_count = status.open_batches(connection)[run] if run else 0
        if open_count:
            _say(f"run {run} may be in use; its open batches stay: {open_count}")
        if going is not None:
            _say(f"would drop: {_listed(going)}")
            if dry_run:
                return
            if not sys.stdin.isatty():
                raise InputError("nothing was dropped; pass --yes, since there is no terminal to ask at")
            click.confirm("Drop them for good?", abort=True, err=True)
        _say(f"dropped: {_listed(prune_old(database, old))}")


def _queues_served(database: Database) -> set[str]:
    with database.read() as connection:
        return {worker["queue"] for worker in live_workers(connection)}


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count}" for name, count in counts.items())


def _say(line: str) -> None:
    out.print(shown(line), soft_wrap=True)
