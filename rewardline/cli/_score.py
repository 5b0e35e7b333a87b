"""The main job."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TextIO

import click
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

from pipeline.client.core import Core
from pipeline.client.waiting import Wait
from pipeline.config.loading import load_config
from pipeline.errors import InputError
from pipeline.group_files import read_group_file
from pipeline.groups import CheckedGroup, check_groups
from pipeline.plain import digest
from pipeline.results import GroupResult
from pipeline.store.reading import scores_owed
from rewardline.cli._summary import print_summary
from rewardline.cli._terminal import config_option, err


@click.command()
@click.argument("file", type=Path)
@config_option
@click.option(
    "--out", type=Path, metavar="FILE", help="Where to write the results. Default: standard output."
)
@click.option("--run", metavar="NAME", help="The run to add to. Default: a fresh name.")
def score(file: Path, config_path: Path, out: Path | None, run: str | None) -> None:
    """Score FILE, one group of rollouts a line, and write rewards and advantages.

    Exit code 0: all scored. 1: some rollouts failed; results are written. 2: bad input; nothing is queued.
    """
    config = load_config(config_path)
    groups = check_groups(read_group_file(file), {}, config.sections.rubrics)
    if not groups:
        raise InputError(f"{file}: holds no groups")
    with _output(out, [file, config_path]) as output, closing(Core(config, run)) as core:
        results = _scored(core, groups)
        if out and out.is_file():
            output.truncate(0)
        # ASCII, so that no reader takes a character in an id or an error for the end of a line.
        output.writelines(json.dumps(result.to_dict()) + "\n" for result in results)
        output.flush()
    print_summary(core.run, results)
    sys.exit(0 if all(result.status == "done" for result in results) else 1)


def _scored(core: Core, groups: list[CheckedGroup]) -> list[GroupResult]:
    batches = defaultdict(list)
    for index, group in enumerate(groups):
        # The same each time, so that scoring a file again in its run supersedes and does not double it.
        group.id = group.id or digest([index, group.prompt, group.completions])[:16]
        batches[group.step, group.split].append(index)
    rubrics = core.config.sections.rubrics
    total = sum(
        1 if component.whole_group else len(group.completions)
        for group in groups
        for component in rubrics[group.rubric].components.values()
    )
    columns = (
        "{task.description}",
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
    )
    results: dict[int, GroupResult] = {}
    with Progress(*columns, console=err, redirect_stdout=False) as progress:
        bar = progress.add_task("starting workers", total=total)
        ids = [core.submit_checked([groups[index] for index in batch]) for batch in batches.values()]

        def look(batch_id: str) -> list[GroupResult] | None:
            if (found := core.poll(batch_id, core.run)) is None:
                with core.session.database.read() as connection:
                    progress.update(bar, description="scores", completed=total - scores_owed(connection, ids))
            return found

        try:
            for batch_id, indices in zip(ids, batches.values(), strict=True):
                found = Wait(f"batch {batch_id}", None).until(partial(look, batch_id))
                results.update(zip(indices, found, strict=True))
        except KeyboardInterrupt:
            err.print(
                f"interrupted; to go on from here, repeat the command with --run {core.run}", soft_wrap=True
            )
            raise
        progress.update(bar, description="scores", completed=total)
    return [results[index] for index in range(len(groups))]


@contextmanager
def _output(path: Path | None, inputs: list[Path]) -> Iterator[TextIO]:
    """Opened before any work is queued. So a wrong path costs nothing."""
    if path is None or str(path) == "-":
        yield sys.stdout
        return
    if path.is_file() and any(map(path.samefile, inputs)):
        raise InputError(f"--out {path}: would overwrite the input")
    existed = path.exists()
    try:
        output = path.open("a", encoding="utf-8")  # not "w": what it holds stays until there are results
    except OSError as error:
        raise InputError(f"--out {path}: {error.strerror}") from None
    try:
        with output:
            yield output
    except BaseException:
        if not existed:
            path.unlink(missing_ok=True)
        raise
