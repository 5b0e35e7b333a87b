"""The main job."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import click

from rewardline._pipeline.client.store_transport import StoreTransport
from rewardline._pipeline.config.file import Config
from rewardline._pipeline.config.loading import load_config
from rewardline._pipeline.files.checked_file import checked_file
from rewardline._pipeline.files.grouper import RolloutGrouper
from rewardline._pipeline.files.reader import STANDARD_INPUT
from rewardline._pipeline.files.score_file import SpoolScoring
from rewardline._pipeline.files.spool import Spool
from rewardline._pipeline.rollouts.results import GroupResult
from rewardline.cli._output import OutputFailed, out_option, output, result_lines
from rewardline.cli._progress import progress
from rewardline.cli._readable import NextSteps, print_groups
from rewardline.cli._summary import Summary
from rewardline.cli._terminal import config_option, err, shown


def _columns(_context: click.Context, _parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    pairs = [[part.strip() for part in each.split("=", 1)] for each in given]
    if not all(len(pair) == 2 and all(pair) for pair in pairs):
        raise click.BadParameter("should be FIELD=NAME, such as completion=response")
    return dict(pairs)


column_option = click.option(
    "--column",
    "columns",
    multiple=True,
    callback=_columns,
    metavar="FIELD=NAME",
    help="Where FILE has a field, such as completion=response.text. May be repeated.",
)
run_option = click.option("--run", metavar="NAME", help="The run to add to. Default: a fresh name.")


@click.command()
@click.argument("file", type=Path)
@config_option
@out_option
@run_option
@column_option
@click.option(
    "--dry-run", is_flag=True, help="Only show each judge's first question, the calls and the cost."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, even on a terminal or in a dry run.")
def score(
    file: Path,
    config_path: Path,
    out: Path | None,
    run: str | None,
    columns: dict[str, str],
    dry_run: bool,
    as_json: bool,
) -> None:
    """Score FILE, one group or one rollout a line, and write rewards and advantages.

    FILE is JSON Lines or CSV, plain or gzipped, or Parquet; - is standard input. ShareGPT, and the dumps of
    verl and NeMo Gym, are read as they are. A terminal gets tables, and a pipe or --out gets JSON Lines.

    Exit code 0: all scored. 1: some rollouts failed; results are written. 2: bad input; nothing is queued.
    """
    config = load_config(config_path)
    if dry_run:
        from rewardline.cli import _dry_run

        with checked(file, config, columns) as (spool, _):
            sys.exit(_dry_run.dry_run(config, spool, as_json))
    inputs = [Path("/dev/stdin") if file == STANDARD_INPUT else file, config_path]
    # Not rich's `is_terminal`, which FORCE_COLOR sets for a pipe too.
    readable, summary = sys.stdout.isatty() and not (out or as_json), Summary()
    with (
        output(out, inputs) as write,
        closing(StoreTransport(config, run)) as transport,
        checked(file, config, columns) as (spool, grouper),
        scored(transport, spool) as found,
    ):
        results, next_steps = summary.counting(found), NextSteps(transport.run)
        pairs = next_steps.noting(zip((group for _, group in spool.placed()), results, strict=True))
        if readable:
            print_groups(pairs)
        else:
            write(
                result_lines((each for _, each in pairs) if sys.stderr.isatty() else results, grouper.lines())
            )
    summary.print(transport.run)
    if next_steps.groups:
        next_steps.print(written=not readable)
    sys.exit(summary.exit_code)


@contextmanager
def checked(
    file: Path, config: Config, columns: Mapping[str, str], with_marks: bool = False
) -> Iterator[tuple[Spool, RolloutGrouper]]:
    with ExitStack() as stack:
        spool = Spool()
        with progress("groups checked", lambda: spool.groups):
            filled = stack.enter_context(checked_file(file, config, columns, spool, with_marks))
        yield filled


@contextmanager
def scored(transport: StoreTransport, spool: Spool) -> Iterator[Iterator[GroupResult]]:
    """The results, in the order of the input."""
    scoring = SpoolScoring(transport, spool)
    try:
        with progress("scores", scoring.scores_done, spool.scores):
            scoring.run()
        yield scoring.results()
    except KeyboardInterrupt:
        advice = f"interrupted; to go on from here, repeat the command with --run {transport.run}"
        err.print(shown(advice), soft_wrap=True)
        raise
    except OutputFailed as error:
        kept = f"the scores are stored: see `rewardline export {transport.run}`"
        raise OutputFailed(f"{error}\n{kept}") from None
