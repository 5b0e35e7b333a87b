"""The main job."""

import sys
from contextlib import closing
from pathlib import Path

import click

from rewardline._pipeline.client.store_transport import StoreTransport
from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.config.loading import load_config
from rewardline._pipeline.files.columns import ColumnMapping
from rewardline._pipeline.files.grouper import RolloutGrouper
from rewardline._pipeline.files.reader import STANDARD_INPUT, file_name, read_group_file
from rewardline._pipeline.files.score_file import SpoolScoring
from rewardline._pipeline.files.spool import Spool
from rewardline.cli._output import OutputFailed, out_option, output, result_lines
from rewardline.cli._progress import progress
from rewardline.cli._summary import Summary
from rewardline.cli._terminal import config_option, err, shown


def _columns(_context: click.Context, _parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    pairs = [[part.strip() for part in each.split("=", 1)] for each in given]
    if not all(len(pair) == 2 and all(pair) for pair in pairs):
        raise click.BadParameter("should be FIELD=NAME, such as completion=response")
    return dict(pairs)


@click.command()
@click.argument("file", type=Path)
@config_option
@out_option
@click.option("--run", metavar="NAME", help="The run to add to. Default: a fresh name.")
@click.option(
    "--column",
    "columns",
    multiple=True,
    callback=_columns,
    metavar="FIELD=NAME",
    help="Where FILE has a field, such as completion=response.text. May be repeated.",
)
def score(file: Path, config_path: Path, out: Path | None, run: str | None, columns: dict[str, str]) -> None:
    """Score FILE, one group or one rollout a line, and write rewards and advantages.

    FILE is JSON Lines or CSV, plain or gzipped, or Parquet; - is standard input. ShareGPT, and the dumps of
    verl and NeMo Gym, are read as they are.

    Exit code 0: all scored. 1: some rollouts failed; results are written. 2: bad input; nothing is queued.
    """
    config = load_config(config_path)
    inputs = [Path("/dev/stdin") if file == STANDARD_INPUT else file, config_path]
    summary = Summary()
    with (
        output(out, inputs) as write,
        closing(StoreTransport(config, run)) as transport,
        closing(Spool()) as spool,
        closing(RolloutGrouper()) as grouper,
    ):
        rubrics, routes = config.sections.rubrics, config.sections.routes
        layout = ColumnMapping(columns, rubrics, grouper, routes)
        with progress("groups checked", lambda: spool.groups):
            spool.fill(layout.groups(read_group_file(file, columns)), rubrics, routes)
        if not spool.groups:
            raise InputError(f"{file_name(file)}: holds no groups")
        scoring = SpoolScoring(transport, spool)
        try:
            with progress("scores", scoring.scores_done, spool.scores):
                scoring.run()
            write(result_lines(summary.counting(scoring.results()), grouper.lines()))
        except KeyboardInterrupt:
            advice = f"interrupted; to go on from here, repeat the command with --run {transport.run}"
            err.print(shown(advice), soft_wrap=True)
            raise
        except OutputFailed as error:
            kept = f"the scores are stored: see `rewardline export {transport.run}`"
            raise OutputFailed(f"{error}\n{kept}") from None
    summary.print(transport.run)
    sys.exit(summary.exit_code)
