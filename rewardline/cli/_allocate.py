"""The command that says how many rollouts each prompt should get."""

import json
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import click

from rewardline._pipeline.allocation.checks import Floats, array
from rewardline._pipeline.allocation.history import History, read_history, require_score, scores_on_record
from rewardline._pipeline.allocation.planning import Plan, plan
from rewardline._pipeline.allocation.request import (
    PREDICTORS,
    Prompt,
    Request,
    checked_prompt,
    checked_request,
)
from rewardline._pipeline.allocation.solver import OBJECTIVES
from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.common.json_values import sanitize_text, to_jsonable
from rewardline._pipeline.common.settings import Settings
from rewardline._pipeline.files.reader import file_name, read_group_file
from rewardline._pipeline.store.db.connection import Database
from rewardline._pipeline.store.db.migrate import existing_store
from rewardline.cli._output import out_option, output
from rewardline.cli._terminal import err, shown

count_option = partial(click.option, type=int, required=True, metavar="N")


@click.command()
@click.argument("file", type=Path)
@click.option(
    "--run", type=sanitize_text, required=True, metavar="NAME", help="The run whose history is used."
)
@count_option("--budget", help="Rollouts in all.")
@count_option("--lower", help="The fewest for a prompt.")
@count_option("--upper", help="The most for a prompt.")
@click.option("--success", default="correct", show_default=True, metavar="NAME", help="A 0/1 component.")
@click.option("--objective", type=click.Choice(list(OBJECTIVES)), default="rloo", show_default=True)
@click.option("--warm-up", metavar="RUN", help="An earlier run, whose history counts too.")
@click.option("--predictor", type=click.Choice(PREDICTORS), help="Default: counts. gp serves unseen prompts.")
@click.option("--embeddings", type=Path, metavar="FILE", help="For gp: prompts, each with an `embedding`.")
@click.option("--model", metavar="NAME", help="For gp: an encoder in place of all-MiniLM-L6-v2.")
@out_option
def allocate(
    file: Path, run: str, embeddings: Path | None, model: str | None, out: Path | None, **options: Any
) -> None:
    """Say how many rollouts each prompt in FILE should get. A line has `prompt` or `prompt_id`."""
    if embeddings and model:
        raise click.UsageError("give --embeddings or --model, not both")
    store_file = Database(Settings.from_environment().database_url).file
    with output(out, filter(None, [file, embeddings, store_file])) as write:
        read = [(_prompt(place, row), _names(place, row)) for place, row in read_group_file(file)]
        if not read:
            raise InputError(f"{file_name(file)}: has no prompts")
        prompts, names = zip(*read, strict=True)
        vectors = dict(_vectors(embeddings)) if embeddings else model
        request = checked_request(list(prompts), embeddings=vectors, **options)
        if store_file and not store_file.exists() and not request.warm_up:  # before a run's first step
            found = plan(run, request, lambda _: History())
        else:
            found = _from_store(run, request)
        lines = (
            json.dumps(name | {"rollouts": count, "success_rate": round(rate, 4), "seen": seen}) + "\n"
            for name, count, rate, seen in zip(
                names, found.rollouts, found.success_rates, found.seen, strict=True
            )
        )
        write(lambda stream: stream.writelines(map(str.encode, lines)))
    err.print(
        f"{sum(found.seen)} of {len(prompts)} prompts have a history for run '{shown(run)}'; "
        f"each gets from {min(found.rollouts)} to {max(found.rollouts)} rollouts",
        soft_wrap=True,
    )


def _from_store(run: str, request: Request) -> Plan:
    with closing(existing_store()) as database:
        if known := scores_on_record(database, [run, request.warm_up or run]):
            require_score(request.success, known)
        return plan(run, request, partial(read_history, database))


def _prompt(place: str, row: Any) -> Prompt:
    if isinstance(row, list) and not all(isinstance(each, dict) and "role" in each for each in row):
        raise InputError(f"{place}: is a list; give each prompt its own line")
    return checked_prompt(place, row)


def _names(place: str, row: Any) -> dict[str, Any]:
    """What a result repeats of its line."""
    try:
        return {
            key: to_jsonable(row[key])
            for key in ("id", "prompt_id")
            if isinstance(row, Mapping) and key in row
        }
    except ValueError as error:
        raise InputError(f"{place}: id: {error}") from None


def _vectors(path: Path) -> Iterator[tuple[str, Floats]]:
    for place, row in read_group_file(path):
        if not isinstance(row, Mapping) or row.get("embedding") is None:
            raise InputError(f"{place}: should be an object with `embedding`, and `prompt` or `prompt_id`")
        yield checked_prompt(place, row).ids[0], array(f"{place}: embedding", row["embedding"])
