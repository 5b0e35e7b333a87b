"""Accepting whole groups as a batch, and closing a batch early."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection, bindparam, case, exists, false, func, select, update

from rewardline._pipeline.common.errors import RewardlineError
from rewardline._pipeline.common.sizes import in_parts
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.types import Backlog
from rewardline._pipeline.scoring.groups import CheckedGroup
from rewardline._pipeline.store.db.dialects import insert_rows, now
from rewardline._pipeline.store.db.tables import MemberState, batches, lanes, members, rollouts, work
from rewardline._pipeline.store.queue.batches import (
    BatchState,
    add_members,
    awaits_parts,
    create_batches,
    set_state,
    stop_filling,
)
from rewardline._pipeline.store.queue.work import NewWork, advance, cancel, lock_groups
from rewardline._pipeline.store.rows.images import store_images
from rewardline._pipeline.store.rows.rollouts import group_row, insert_groups, rollout_content
from rewardline._pipeline.store.rows.rubrics import save_rubric


@dataclass(frozen=True)
class Submission:
    """A batch on its way into the store. `content` is its hash, and `size` counts its groups."""

    id: str
    run: str
    content: str
    size: int
    setup: str | None = None


_this = batches.c.id == bindparam("batch")
_still_open = batches.c.open_digest.is_not(None) & awaits_parts
_RESUME = (
    update(batches)
    .where(_this | (batches.c.open_digest == bindparam("content")))
    .values(filling_at=case((_still_open, now()), else_=batches.c.filling_at))
    .returning(batches.c.id, batches.c.open_digest)
)
_STORED = select(func.coalesce(func.max(members.c.ordinal) + 1, 0)).where(
    members.c.batch_id == bindparam("batch")
)
_pending = select(work.c.id).join(lanes).where(lanes.c.run == bindparam("run")).limit(bindparam("most"))
_PENDING = select(func.count()).select_from(_pending.subquery())
_UNBLOCKED = select(func.count()).select_from(_pending.where(work.c.blocked == false()).subquery())


def resume(connection: Connection, batch: Submission, create: bool) -> tuple[Submission | None, int]:
    """Lock the batch, or an open one of the same content, and tell how many of its groups are stored."""
    # The twin may become final between the two statements, hence the loop.
    while not (
        create and create_batches(connection, {batch.id: batch.run}, BatchState.FILLING, batch.content)
    ):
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
        set_state(connection, [batch.id], BatchState.FINAL)
        return []
    for _, rubric in sorted({rubrics[group.rubric].hash: rubrics[group.rubric] for group in part}.items()):
        save_rubric(connection, batch.run, rubric, batch.setup)
    new_work = NewWork(batch.run, batch.setup)
    add_members(connection, batch.id, _insert(connection, batch, part, rubrics, new_work), start)
    if start + len(part) == batch.size:
        set_state(connection, [batch.id], BatchState.FILLED)
    return new_work.insert(connection)


def pending_in_run(connection: Connection, run: str, most: int, blocked_too: bool = True) -> int:
    """Counted no further than `most`."""
    return connection.execute(
        _PENDING if blocked_too else _UNBLOCKED, {"run": run, "most": most}
    ).scalar_one()


def _insert(
    connection: Connection,
    batch: Submission,
    given: Sequence[CheckedGroup],
    rubrics: Mapping[str, Rubric],
    new_work: NewWork,
) -> list[int]:
    run = batch.run
    rows: list[dict[str, Any]] = [
        group_row(run, group, rubrics[group.rubric]) | {"setup": batch.setup} for group in given
    ]
    ids = insert_groups(connection, list(zip(given, rows, strict=True)))
    by_id = {
        ids[run, row["split"], row["step"], row["name"]]: group
        for row, group in zip(rows, given, strict=True)
    }
    store_images(connection, by_id.items())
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
        new_work.for_rollout(rubrics[by_id[group_id].rubric], group_id, by_id[group_id].step, rollout_id)
    for group_id, group in by_id.items():
        new_work.for_group(rubrics[group.rubric], group_id, group.step, assembling=False)
    return list(by_id)


def close(connection: Connection, batch_id: str) -> list[Backlog]:
    """Cancel the batch's pending work, so that it becomes final with what it has."""
    stop_filling(connection, batch_id)
    waiting = select(members.c.group_id).where(
        members.c.batch_id == batch_id, members.c.state == MemberState.WAITING
    )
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
