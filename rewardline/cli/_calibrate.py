"""The command that measures a rubric against labels."""

import json
import math
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from difflib import get_close_matches
from itertools import repeat
from pathlib import Path
from typing import Any

import click

from rewardline._pipeline.analysis.calibration.labels import columns_of, take_labels
from rewardline._pipeline.analysis.calibration.marks import MARK, marked_groups
from rewardline._pipeline.client.store_transport import StoreTransport
from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.common.json_values import sanitize_text
from rewardline._pipeline.config.file import Config
from rewardline._pipeline.config.loading import load_config
from rewardline._pipeline.files.reader import file_name
from rewardline._pipeline.files.spool import Spool
from rewardline._pipeline.store.db.migrate import existing_store
from rewardline.cli._agreement import print_report
from rewardline.cli._inspect import require_run
from rewardline.cli._score import checked, column_option, run_option, scored
from rewardline.cli._terminal import config_option, json_option

Labelled = tuple[list[bool | None], list[str]]
"""A group's labels, and where each stood."""


@click.command()
@click.argument("file", type=Path, required=False)
@config_option
@click.option("--labels", "column", metavar="COLUMN", help="Where FILE says whether each rollout is right.")
@click.option(
    "--marks", type=sanitize_text, metavar="RUN", help="In place of FILE: what you marked in `view`."
)
@click.option("--threshold", type=float, default=0.5, show_default=True, help="The least score that accepts.")
@run_option
@column_option
@json_option
def calibrate(
    file: Path | None,
    config_path: Path,
    column: str | None,
    marks: str | None,
    threshold: float,
    run: str | None,
    columns: dict[str, str],
    as_json: bool,
) -> None:
    """Score labelled rollouts, and say how well each component agrees with the labels.

    A label is true or false, yes or no, 1 or 0, or blank. A line that holds a group has a list of them.
    With two judges in the rubric, it also says which is better. The exit codes are those of `score`.
    """
    from rewardline._pipeline.analysis.calibration.report import Calibration

    if (file or column or columns) if marks else not (file and column):
        raise click.UsageError("give either FILE with --labels COLUMN, or --marks RUN")
    if not math.isfinite(threshold):
        raise click.BadParameter("should be a finite number", param_hint="--threshold")
    if marks and run == marks:
        raise click.BadParameter("would supersede the marked groups; name another", param_hint="--run")
    config = load_config(config_path)
    calibration = Calibration(config.sections.rubrics, threshold)
    source = _from_file(file, config, columns, column == "mark") if file else _from_marks(str(marks), config)
    with closing(StoreTransport(config, run)) as transport, closing(Spool()) as spool:
        with source as (whole, lines):
            labelled = _keep_labelled(whole, lines, column or MARK, config, spool, file_name(file or Path()))
        with scored(transport, spool) as results:
            for (_, group), result, own in zip(spool.placed(), results, labelled, strict=True):
                calibration.add(group, result, *own)
    report: dict[str, Any] = calibration.report() | {"run": transport.run}
    if as_json:
        click.echo(json.dumps(report, allow_nan=False))
    else:
        print_report(report)
    sys.exit(int(any(each["failed"] for each in [*report["components"].values(), report["reward"]])))


@contextmanager
def _from_file(
    file: Path, config: Config, columns: Mapping[str, str], with_marks: bool
) -> Iterator[tuple[Spool, Iterator[list[int]]]]:
    with checked(file, config, columns, with_marks) as (spool, grouper):
        yield spool, grouper.lines()


@contextmanager
def _from_marks(run: str, config: Config) -> Iterator[tuple[Spool, Iterator[list[int]]]]:
    rubrics = config.sections.rubrics
    with closing(existing_store()) as database, closing(Spool()) as spool:
        with database.read() as connection:
            require_run(connection, run)
        spool.fill(marked_groups(database, run, rubrics), rubrics, config.sections.routes)
        if not spool.groups:
            raise InputError(f"run '{run}' has no marks; mark some rollouts in `rewardline view`")
        yield spool, repeat([])


def _keep_labelled(
    whole: Spool, lines: Iterator[list[int]], column: str, config: Config, kept: Spool, source: str
) -> list[Labelled]:
    """A group with no label is not paid for. Others are scored whole, as a judge may compare rollouts."""
    labelled, others, exists = [], set[str](), False
    for place, group in whole.placed():
        places = [f"{source}:{line}" for line in next(lines, [])] or [place] * len(group.completions)
        labels = take_labels(group, column, places)
        exists |= labels is not None
        if not exists:
            others |= columns_of(group)
        if labels and any(label is not None for label in labels):
            kept.add(place, group, config.sections.rubrics[group.rubric])
            labelled.append((labels, places))
    if not exists:
        close = get_close_matches(column, others, 20, 0)
        choices = f"the columns that could be are {', '.join(close)}" if close else "it has no other columns"
        raise InputError(f"{source}: --labels: `{column}` is not a column of labels; {choices}")
    if not labelled:
        raise InputError(f"{source}: --labels: `{column}` is blank in every row")
    return labelled
