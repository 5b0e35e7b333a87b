"""The command that tries another rubric on a stored run."""

import secrets
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import click

from rewardline._pipeline.analysis.replay.calls import most_calls
from rewardline._pipeline.analysis.replay.planning import plan
from rewardline._pipeline.analysis.replay.running import Replay, Signs
from rewardline._pipeline.client.session import Session
from rewardline._pipeline.client.transport import checked_run
from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.common.json_values import sanitize_text
from rewardline._pipeline.common.processes import collect_garbage_rarely
from rewardline._pipeline.common.settings import Settings
from rewardline._pipeline.config.file import Config
from rewardline._pipeline.config.loading import load_config
from rewardline._pipeline.rollouts.results import GroupResult
from rewardline._pipeline.store.db.migrate import existing_store
from rewardline._pipeline.store.queries.status import has_run
from rewardline.cli._inspect import require_run
from rewardline.cli._output import out_option, output, result_lines, spooled
from rewardline.cli._progress import progress
from rewardline.cli._summary import Summary
from rewardline.cli._terminal import config_option, err, shown, table


@click.command()
@click.argument("source", metavar="RUN", type=sanitize_text)
@config_option
@out_option
@click.option("--run", metavar="NAME", help="The new run. Default: a fresh name.")
@click.option("--rubric", metavar="NAME", help="For all groups. Default: the one of the same name as theirs.")
@click.option("--rescore", is_flag=True, help="Score the components that are new or changed.")
@click.option(
    "--changed",
    multiple=True,
    metavar="COMPONENT",
    help="Count it as changed, as when data that its function reads was edited. May be repeated.",
)
def replay(
    source: str,
    config_path: Path,
    out: Path | None,
    run: str | None,
    rubric: str | None,
    rescore: bool,
    changed: tuple[str, ...],
) -> None:
    """Recompute RUN's rewards and advantages from its stored scores, into a new run.

    It writes what `score` would, and has the same exit codes.
    """
    collect_garbage_rarely()
    config, summary = load_config(config_path), Summary()
    run = checked_run(run or f"{source[:180]}-replay-{secrets.token_hex(3)}")
    with output(out, [config_path]) as write, closing(existing_store()) as database:
        with database.read() as connection:
            require_run(connection, source)
            if has_run(connection, run):
                raise InputError(f"--run: '{shown(run)}' exists; a replay goes into a new run")
            planned = plan(connection, source, config, rubric, changed)
            calls = most_calls(connection, planned)
        if planned.unfinished:
            _say(f"left out, since they are not final: {planned.unfinished} groups")
        if calls:
            _announce(calls, rescore)
        again = Replay(database, planned, run)
        try:
            # By way of a file, so that the run is stored whole even if the reader stops early.
            with progress("groups", lambda: again.stored, sum(map(len, planned.batches))):
                results = _rescore(again, config, run) if calls else again.recompute()
                lines = spooled(result_lines(summary.counting(results)))
            write(lines)
        except KeyboardInterrupt:
            _say(f"interrupted; run {run} may be incomplete: `cancel` and `prune` it, and replay again")
            raise
    summary.print(run)
    _say_signs(source, "advantages", again.signs)
    if again.turn_signs.count:
        _say_signs(source, "turn advantages", again.turn_signs)
    sys.exit(summary.exit_code)


def _say_signs(source: str, what: str, signs: Signs) -> None:
    _say(
        f"against {source}: {signs.flipped} of {signs.count} {what} changed sign; "
        f"{signs.lost} became 0, and {signs.gained} are no longer 0"
    )


def _announce(calls: Counter[tuple[str, str, str]], rescore: bool) -> None:
    rows = [[name, kind, f"it {reason}", count] for (name, kind, reason), count in calls.items()]
    err.print(table(["to be scored", "type", "why", "calls, at most"], rows))
    if not rescore:
        raise InputError(f"nothing was replayed; pass --rescore to make up to {calls.total()} calls")


def _rescore(again: Replay, config: Config, run: str) -> Iterator[GroupResult]:
    with closing(Session(config, Settings.from_environment())) as session:
        session.register_run(run)
        again.queue(session.send, session.setup)
        again.wait(partial(session.check_health, run))
    return again.results()


def _say(line: str) -> None:
    err.print(shown(line), soft_wrap=True)
