"""Accepting whole groups as a batch, and closing a batch early."""

import uuid
from collections.abc import Mapping, Sequence
from functools import cache

from sqlalchemy import Connection, Executable, exists, insert, select, update

from pipeline.config.rubric import Rubric
from pipeline.groups import CheckedGroup
from pipeline.plain import digest
from pipeline.store.progress import NewWork, advance, cancel, lock_groups
from pipeline.store.rollouts import group_row, rollout_content
from pipeline.store.rubrics import save_rubric
from pipeline.store.sql import insert_rows, now, upsert
from pipeline.store.tables import batches, groups, members, rollouts
from pipeline.vocabulary import Backlog

GROUPS_IN_A_STATEMENT = 500


@cache
def _create(dialect: str) -> Executable:
    batch = upsert(dialect, batches).values(created_at=now())
    return batch.on_conflict_do_nothing().returning(batches.c.id)


def submit(
    connection: Connection, run: str, given: Sequence[CheckedGroup], rubrics: Mapping[str, Rubric]
) -> tuple[str, list[Backlog]]:
    """The batch's id, and the work that is now due."""
    if not given:
        return open_batch(connection, run, []), []
    content = digest([run, [digest([vars(group), rubrics[group.rubric].hash]) for group in given]])
    batch_id = uuid.uuid4().hex
    batch = {"id": batch_id, "run": run, "open_digest": content}
    # The twin may become final between the two statements, hence the loop.
    while not connection.scalar(_create(connection.dialect.name), batch):
        if twin := connection.scalar(select(batches.c.id).where(batches.c.open_digest == content)):
            return twin, []

    for _, rubric in sorted({rubrics[group.rubric].hash: rubrics[group.rubric] for group in given}.items()):
        save_rubric(connection, run, rubric)
    owed = NewWork(run)
    group_ids = []
    for start in range(0, len(given), GROUPS_IN_A_STATEMENT):
        group_ids += _insert(connection, run, given[start : start + GROUPS_IN_A_STATEMENT], rubrics, owed)
    _enrol(connection, batch_id, group_ids)
    return batch_id, owed.insert(connection)


def _insert(
    connection: Connection,
    run: str,
    given: Sequence[CheckedGroup],
    rubrics: Mapping[str, Rubric],
    owed: NewWork,
) -> list[int]:
    rows = [group_row(run, group, rubrics[group.rubric]) for group in given]
    inserted = insert_rows(connection, groups, rows, returning=("split", "step", "name", "id"))
    ids = {(split, step, name): group_id for split, step, name, group_id in inserted}
    by_id = {
        ids[row["split"], row["step"], row["name"]]: group for row, group in zip(rows, given, strict=True)
    }
    rows = [
        {"group_id": group_id, "position": position, **rollout_content(group, position)}
        for group_id, group in by_id.items()
        for position in range(len(group.completions))
    ]
    inserted = insert_rows(connection, rollouts, rows, returning=("id", "group_id"))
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


def _enrol(connection: Connection, batch_id: str, group_ids: Sequence[int]) -> None:
    rows = [
        {"batch_id": batch_id, "ordinal": n, "group_id": group_id} for n, group_id in enumerate(group_ids)
    ]
    insert_rows(connection, members, rows)


def close(connection: Connection, batch_id: str) -> list[Backlog]:
    """Cancel whatever the batch still owes, so that it becomes final with what it has."""
    connection.execute(update(batches).where(batches.c.id == batch_id).values(open_digest=None))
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
