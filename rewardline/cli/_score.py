"""The main job."""

import sys
from contextlib import closing
from pathlib import Path

import click

from pipeline.client.core import Core
from pipeline.client.spooled import SpoolScoring
from pipeline.config.loading import load_config
from pipeline.errors import InputError
from pipeline.group_files import STANDARD_INPUT, file_name, read_group_file
from pipeline.spool import Spool
from rewardline.cli._output import out_option, result_writer
from rewardline.cli._progress import progress
from rewardline.cli._summary import Summary
from rewardline.cli._terminal import config_option, err, shown


@click.command()
@click.argument("file", type=Path)
@config_option
@out_option
@click.option("--run", metavar="NAME", help="The run to add to. Default: a fresh name.")
def score(file: Path, config_path: Path, out: Path | None, run: str | None) -> None:
    """Score FILE, one group of rollouts a line, and write rewards and advantages.

    FILE may be gzipped, and - is standard input.

    Exit code 0: all scored. 1: some rollouts failed; results are written. 2: bad input; nothing is queued.
    """
    config = load_config(config_path)
    inputs = [Path("/dev/stdin") if file == STANDARD_INPUT else file, config_path]
    summary = Summary()
    with result_writer(out, inputs) as write, closing(Core(config, run)) as core, closing(Spool()) as spool:
        with progress("groups checked", lambda: spool.groups):
            spool.fill(read_group_file(file), config.sections.rubrics)
        if not spool.groups:
            raise InputError(f"{file_name(file)}: holds no groups")
        scoring = SpoolScoring(core, spool)
        try:
            with progress("scores", scoring.scores_done, spool.scores):
                scoring.run()
            write(summary.counting(scoring.results()))
        except KeyboardInterrupt:
            advice = f"interrupted; to go on from here, repeat the command with --run {core.run}"
            err.print(shown(advice), soft_wrap=True)
            raise
    summary.print(core.run)
    sys.exit(summary.exit_code)
