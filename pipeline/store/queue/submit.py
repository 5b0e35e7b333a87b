"""Accepting whole groups as a batch, and closing a batch early."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from sqlalchemy import Connection, Executable, bindparam, case, exists, false, func, insert, select, update

from rewardline._pipeline.common.errors import RewardlineError
from rewardline._pipeline.common.sizes import in_parts
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.types import Backlog
from rewardline._pipeline.scoring.groups import CheckedGroup
from rewardline._pipeline.store.db.dialects import insert_rows, now, upsert
from rewardline._pipeline.store.db.tables import batches, lanes, members, rollouts, work
from rewardline._pipeline.store.queue.work import NewWork, advance, cancel, lock_groups
from rewardline._pipeline.store.rows.rollouts import group_row, insert_groups, rollout_content
from rewardline._pipeline.store.rows.rubrics import save_rubric

SILENCE_SECONDS = 3600


@dataclass(frozen=True)
class Submission:
    """A batch on its way into the store. `content` is its hash, and `size` counts its groups."""

    id: str
    run: str
    content: str
    size: int


@cache
def _create(dialect: str) -> Executable:
    batch = upsert(dialect, batches).values(created_at=now(), filling_at=now())
    return batch.on_conflict_do_nothing().returning(batches.c.id)


_this = batches.c.id == bindparam("batch")
_still_open = batches.c.open_digest.is_not(None) & batches.c.filling_at.is_not(None)
_RESUME = (
    update(batches)
    .where(_this | (batches.c.open_digest == bindparam("content")))
    .values(filling_at=case((_still_open, now()), else_=batches.c.filling_at))
    .returning(batches.c.id, batches.c.open_digest)
)
_STORED = select(func.coalesce(func.max(members.c.ordinal) + 1, 0)).where(
    members.c.batch_id == bindparam("batch")
)
_FILLED = update(batches).where(_this).values(filling_at=None)
_owed = select(work.c.id).join(lanes).where(lanes.c.run == bindparam("run")).limit(bindparam("most"))
_OWED = select(func.count()).select_from(_owed.subquery())
_UNBLOCKED = select(func.count()).select_from(_owed.where(work.c.blocked == false()).subquery())


def resume(connection: Connection, batch: Submission, create: bool) -> tuple[Submission | None, int]:
    """Lock the batch, or an open one of the same content, and tell how many of its groups are stored."""
    new = {"id": batch.id, "run": batch.run, "open_digest": batch.content}
    # The twin may become final between the two statements, hence the loop.
    while not (create and connection.scalar(_create(connection.dialect.name), new)):
        twins = connection.execute(_RESUME, {"batch": batch.id, "content": batch.content})
        found = {twin[0]: twin[1] for twin in twins}
        if found:
            batch = batch if batch.id in found else replace(batch, id=min(found))
            stored = connection.execute(_STORED, {"batch": batch.id}).scalar_one()
            if stored < batch.size and not found[batch.id]:
                raise RewardlineError(f"batch {batch.id} was cancelled before all of it had been submitted")
            return batch, stored
        if not create:
            return None, 0
    return batch, 0


def add_part(
    connection: Connection,
    batch: Submission,
    start: int,
    part: Sequence[CheckedGroup],
    rubrics: Mapping[str, Rubric],
) -> list[Backlog]:
    """Store the groups from `start` on in a batch that `resume` has locked. Returns the work now due."""
    if not part:
        empty = {"filling_at": None, "open_digest": None, "finished_at": now()}
        connection.execute(update(batches).where(batches.c.id == batch.id).values(empty))
        return []
    for _, rubric in sorted({rubrics[group.rubric].hash: rubrics[group.rubric] for group in part}.items()):
        save_rubric(connection, batch.run, rubric)
    owed = NewWork(batch.run)
    _enrol(connection, batch.id, _insert(connection, batch.run, part, rubrics, owed), start)
    if start + len(part) == batch.size:
        connection.execute(_FILLED, {"batch": batch.id})
    return owed.insert(connection)


def pending_in_run(connection: Connection, run: str, most: int, blocked_too: bool = True) -> int:
    """Counted no further than `most`."""
    return connection.execute(_OWED if blocked_too else _UNBLOCKED, {"run": run, "most": most}).scalar_one()


def end_abandoned(connection: Connection) -> Sequence[str]:
    """Stop awaiting the parts of batches that were closed, or whose submitter is long gone."""
    silent = select(batches.c.id).where(batches.c.filling_at < now() - SILENCE_SECONDS)
    ids = connection.scalars(silent.with_for_update(key_share=True, skip_locked=True)).all()
    if ids:
        ended = update(batches).where(batches.c.id.in_(ids)).values(filling_at=None, open_digest=None)
        connection.execute(ended)
    return ids


def _insert(
    connection: Connection,
    run: str,
    given: Sequence[CheckedGroup],
    rubrics: Mapping[str, Rubric],
    owed: NewWork,
) -> list[int]:
    rows = [group_row(run, group, rubrics[group.rubric]) for group in given]
    ids = insert_groups(connection, list(zip(given, rows, strict=True)))
    by_id = {
        ids[run, row["split"], row["step"], row["name"]]: group
        for row, group in zip(rows, given, strict=True)
    }
    rows = [
        {"group_id": group_id, "position": position, **rollout_content(group, position)}
        for group_id, group in by_id.items()
        for position in range(len(group.completions))
    ]
    # One group may be larger than a statement can be.
    sizes = {group_id: group.total_bytes // len(group.completions) for group_id, group in by_id.items()}
    inserted = [
        each
        for part in in_parts(rows, lambda row: sizes[row["group_id"]])
        for each in insert_rows(connection, rollouts, part, returning=("id", "group_id"))
    ]
    for rollout_id, group_id in sorted(map(tuple, inserted)):
        owed.for_rollout(rubrics[by_id[group_id].rubric], group_id, by_id[group_id].step, rollout_id)
    for group_id, group in by_id.items():
        owed.for_group(rubrics[group.rubric], group_id, group.step, assembling=False)
    return list(by_id)


def open_batch(connection: Connection, run: str, group_ids: Sequence[int]) -> str:
    """A batch of stored groups. The caller has locked them, and advances them next."""
    batch_id = uuid.uuid4().hex
    finished_at = None if group_ids else now()
    connection.execute(
        insert(batches).values(id=batch_id, run=run, created_at=now(), finished_at=finished_at)
    )
    if group_ids:
        _enrol(connection, batch_id, group_ids)
    return batch_id


def _enrol(connection: Connection, batch_id: str, group_ids: Sequence[int], start: int = 0) -> None:
    rows = [
        {"batch_id": batch_id, "ordinal": n, "group_id": group_id}
        for n, group_id in enumerate(group_ids, start)
    ]
    insert_rows(connection, members, rows)


def close(connection: Connection, batch_id: str) -> list[Backlog]:
    """Cancel whatever the batch still owes, so that it becomes final with what it has."""
    # If parts were still awaited, it now looks abandoned, and an aggregator ends it.
    closed = {"open_digest": None, "filling_at": batches.c.filling_at * 0}
    connection.execute(update(batches).where(batches.c.id == batch_id).values(closed))
    waiting = select(members.c.group_id).where(members.c.batch_id == batch_id, members.c.state == "waiting")
    other = members.alias()
    submitted = other.join(batches, other.c.batch_id == batches.c.id)
    # A collected group may belong to a submitted batch too, and that one has not been closed.
    wanted = (
        exists()
        .select_from(submitted)
        .where(other.c.group_id == members.c.group_id, batches.c.open_digest.is_not(None))
    )
    locked = lock_groups(connection, connection.scalars(waiting.where(~wanted)).all())
    for group in locked.values():
        cancel(connection, group, "its batch was closed")
    return advance(connection, locked)
