"""Single rollouts that only fill free places in their groups, stored with a fixed number of statements.

That is nearly all of them. Retries, replacements and contradictions are left to `singles`.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, bindparam, func, select, update

from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.types import Backlog
from rewardline._pipeline.scoring.groups import CheckedGroup
from rewardline._pipeline.store.db.dialects import Record, database_time, in_ids, insert_rows
from rewardline._pipeline.store.db.tables import groups, members, rollouts
from rewardline._pipeline.store.queue.batches import BatchState, create_batches, new_batch_id
from rewardline._pipeline.store.queue.work import NewWork, advance, lock_groups
from rewardline._pipeline.store.rows.images import store_images
from rewardline._pipeline.store.rows.rollouts import WHOLE_GROUPS, group_row, insert_groups, rollout_content

GroupKey = tuple[str, str, int, str]
_KEY = ("run", "split", "step", "name")

_LATEST_IDS = (
    select(func.max(groups.c.id))
    .where(*(groups.c[part] == bindparam(part) for part in _KEY[:3]))
    .where(groups.c.name.in_(bindparam("names", expanding=True)))
    .group_by(groups.c.name)
)
_LOCKED = WHOLE_GROUPS.where(in_ids(groups.c.id)).order_by(groups.c.id).with_for_update(key_share=True)
_TAKEN = select(*rollouts.c["group_id", "position"]).where(
    in_ids(rollouts.c.group_id), rollouts.c.position.is_not(None)
)
_HEARD_FROM = update(groups).where(in_ids(groups.c.id)).values(assembling_at=bindparam("at"))


@dataclass(frozen=True)
class RolloutSubmission:
    """`single` holds the group's fields and the one completion. `compared`: the caller wants an advantage."""

    run: str
    single: CheckedGroup
    rubric: Rubric
    size: int
    position: int | None
    compared: bool

    @property
    def key(self) -> GroupKey:
        return self.run, self.single.split, self.single.step, self.single.id or ""


@dataclass
class _Filling:
    """A group, and the submissions that it takes, as their indices by position."""

    first: RolloutSubmission
    row: dict[str, Any]
    positions: dict[int, int]
    complete: bool
    id: int = 0  # until a new group is stored


def add_in_bulk(
    connection: Connection, submissions: Sequence[RolloutSubmission], setup: str | None
) -> tuple[dict[int, int], list[Backlog]]:
    """The ids of the rollouts that it stored, by index, and the work now due. The keys are locked."""
    by_key: dict[GroupKey, dict[int, RolloutSubmission]] = defaultdict(dict)
    for index, submission in enumerate(submissions):
        if submission.single.id:
            by_key[submission.key][index] = submission
    latest = _lock_latest(connection, by_key)
    taken: dict[int, set[int]] = defaultdict(set)
    if latest:
        for group_id, position in connection.execute(_TAKEN, {"ids": [each.id for each in latest.values()]}):
            taken[group_id].add(position)
    fillings = {}
    for key, siblings in by_key.items():
        group = latest.get(key)
        if group and group.setup != setup:
            continue
        if filling := _filling(siblings, group, taken[group.id] if group else set()):
            fillings[key] = filling
    return _store(connection, submissions, fillings, setup) if fillings else ({}, [])


def differences(group: Record, row: Mapping[str, Any], rubric: Rubric) -> list[str]:
    """The fields in which a rollout's idea of its group departs from the stored one."""
    free = ("prompt", "prompt_messages") if rubric.own_prompts else ()
    return [key for key, value in row.items() if key not in free and group._mapping[key] != value]


def _lock_latest(connection: Connection, keys: Collection[GroupKey]) -> dict[GroupKey, Record]:
    names = defaultdict(list)
    for run, split, step, name in keys:
        names[run, split, step].append(name)
    ids: list[int] = []
    for (run, split, step), each in names.items():
        ids += connection.scalars(_LATEST_IDS, {"run": run, "split": split, "step": step, "names": each})
    rows = connection.execute(_LOCKED, {"ids": ids}).all() if ids else []
    return {(row.run, row.split, row.step, row.name): row for row in rows}


def _filling(
    siblings: dict[int, RolloutSubmission], group: Record | None, taken: set[int]
) -> _Filling | None:
    first = next(iter(siblings.values()))
    row = group_row(first.run, first.single, first.rubric) | {"size": first.size}
    if group and (group.assembling_at is None or differences(group, row, first.rubric)):
        return None
    positions: dict[int, int] = {}
    free = (at for at in range(first.size) if at not in taken and at not in positions)
    for index, submission in siblings.items():
        position = next(free, None) if submission.position is None else submission.position
        if position is None or position in taken or position in positions:
            return None
        if submission is not first and _shared(submission) != _shared(first):
            return None
        positions[position] = index
    return _Filling(
        first, row, positions, len(taken) + len(positions) == first.size, group.id if group else 0
    )


def _shared(submission: RolloutSubmission) -> tuple[Any, ...]:
    one = submission.single
    return (
        submission.size,
        submission.rubric.hash,
        one.rubric,
        None if submission.rubric.own_prompts else one.prompt,
        one.prompt_id,
        one.reference,
        one.metadata,
    )


def _store(
    connection: Connection,
    submissions: Sequence[RolloutSubmission],
    fillings: dict[GroupKey, _Filling],
    setup: str | None,
) -> tuple[dict[int, int], list[Backlog]]:
    time = database_time(connection)
    new_work = {run: NewWork(run, setup) for run, *_ in fillings}
    for complete in (False, True):
        if ids := [each.id for each in fillings.values() if each.id and each.complete == complete]:
            connection.execute(_HEARD_FROM, {"ids": ids, "at": None if complete else time})
    new = [
        (each.first.single, each.row | {"setup": setup, "assembling_at": None if each.complete else time})
        for each in fillings.values()
        if not each.id
    ]
    if new:
        for (run, split, step, name), group_id in insert_groups(connection, new).items():
            each = fillings[run, split, step, name]
            each.id = group_id
            new_work[run].for_group(each.first.rubric, group_id, step, assembling=not each.complete)

    indices = {(each.id, at): index for each in fillings.values() for at, index in each.positions.items()}
    rows = [
        {"group_id": group_id, "position": at, **rollout_content(submissions[index].single, 0)}
        for (group_id, at), index in indices.items()
    ]
    store_images(
        connection, [(group_id, submissions[index].single) for (group_id, _), index in indices.items()]
    )
    placed = {}
    inserted = insert_rows(connection, rollouts, rows, ("id", "group_id", "position"))
    for rollout_id, group_id, at in sorted(map(tuple, inserted)):
        placed[indices[group_id, at]], submission = rollout_id, submissions[indices[group_id, at]]
        new_work[submission.run].for_rollout(submission.rubric, group_id, submission.single.step, rollout_id)
    backlog = [due for each in new_work.values() for due in each.insert(connection)]

    if whole := {new_batch_id(): each for each in fillings.values() if each.complete}:
        create_batches(connection, {id: each.first.run for id, each in whole.items()}, BatchState.FILLED)
        rows = [{"batch_id": id, "ordinal": 0, "group_id": each.id} for id, each in whole.items()]
        insert_rows(connection, members, rows)
        # The others have just been given work, and have nothing that waits for their last rollout.
        gated = [each.id for each in whole.values() if each.first.rubric.needs_siblings]
        backlog += advance(connection, lock_groups(connection, gated)) if gated else []
    return placed, backlog
