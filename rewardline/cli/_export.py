"""The command that writes a run to a file."""

from contextlib import closing
from functools import partial
from pathlib import Path

import click

from rewardline._pipeline.analysis.export.formats import FORMATS
from rewardline._pipeline.analysis.export.reading import Export
from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.common.json_values import sanitize_text
from rewardline._pipeline.store.db.migrate import existing_store
from rewardline.cli._inspect import require_run
from rewardline.cli._output import out_option, output
from rewardline.cli._terminal import STEP, shown


@click.command()
@click.argument("run", type=sanitize_text)
@out_option
@click.option("--format", "form", type=click.Choice(list(FORMATS)), help="Default: by the suffix of --out.")
@click.option("--scores", is_flag=True, help="A row for each component of a rollout, with the judge's words.")
@click.option("--turns", is_flag=True, help="A row for each turn, with its scores, return and advantage.")
@click.option("--step", type=STEP, metavar="N")
@click.option("--split", type=sanitize_text, metavar="NAME")
def export(
    run: str,
    out: Path | None,
    form: str | None,
    scores: bool,
    turns: bool,
    step: int | None,
    split: str | None,
) -> None:
    """Write RUN's rollouts, one to a row, with their rewards, advantages and components."""
    if scores and turns:
        raise click.UsageError("give --scores or --turns, not both")
    form = form or (out and out.suffix[1:].lower()) or "jsonl"
    if form not in FORMATS:
        raise click.UsageError(f"--out should end in .{', .'.join(FORMATS)}, or else give --format")
    with (
        closing(existing_store()) as database,
        output(out, [database.file] if database.file else []) as write,
    ):
        with database.read() as connection:
            require_run(connection, run)
        chosen = Export(database, run, step, split)
        if chosen.is_empty():
            raise InputError(f"run '{shown(run)}' has no group of that step and split")
        rows = chosen.scores if scores else chosen.turns if turns else chosen.rollouts
        write(partial(FORMATS[form], *rows()))
