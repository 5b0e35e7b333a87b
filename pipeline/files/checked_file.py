"""A file of groups, read and checked whole before anything is done with it."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.config.file import Config
from rewardline._pipeline.files.columns import ColumnMapping
from rewardline._pipeline.files.grouper import RolloutGrouper
from rewardline._pipeline.files.reader import file_name, read_group_file
from rewardline._pipeline.files.spool import Spool
from rewardline._pipeline.rollouts.types import Rollout
from rewardline._pipeline.scoring.groups import CheckedGroup


@contextmanager
def checked_file(
    path: Path,
    config: Config,
    columns: Mapping[str, str],
    spool: Spool | None = None,
    with_marks: bool = False,
) -> Iterator[tuple[Spool, RolloutGrouper]]:
    """Pass a `spool` to watch it fill. It is closed at the end."""
    with closing(spool or Spool()) as spool, closing(RolloutGrouper()) as grouper:
        rubrics, routes = config.sections.rubrics, config.sections.routes
        layout = ColumnMapping(columns, rubrics, grouper, routes, with_marks)
        spool.fill(layout.groups(read_group_file(path, columns)), rubrics, routes)
        if not spool.groups:
            raise InputError(f"{file_name(path)}: holds no groups")
        yield spool, grouper


def rollouts_of(group: CheckedGroup, first_id: int = 0) -> list[Rollout]:
    """As a scorer would get them from the store. Their ids count up from `first_id`."""
    return [
        Rollout(
            id=first_id + at,
            prompt=group.prompts[at] if group.prompts else group.prompt,
            completion=completion,
            reference=group.reference,
            metadata=group.metadata,
            extra=(group.extras and group.extras[at]) or {},
            given={name: values[at] for name, values in group.scores.items()},
            length=group.lengths[at] if group.lengths else None,
            step=group.step,
            split=group.split,
        )
        for at, completion in enumerate(group.completions)
    ]
