"""Stopping a run. Each step can be repeated, so a command that dies is just run again."""

from dataclasses import dataclass

from sqlalchemy import Connection, func, select, update

from rewardline._pipeline.store.db.connection import Database
from rewardline._pipeline.store.db.dialects import in_ids, is_set, unindexed
from rewardline._pipeline.store.db.pacing import Pace
from rewardline._pipeline.store.db.tables import batches, groups, lanes, work
from rewardline._pipeline.store.queue import singles
from rewardline._pipeline.store.queue.submit import close
from rewardline._pipeline.store.queue.work import advance, cancel, lock_groups


@dataclass(frozen=True)
class Cancelled:
    groups: int
    """Those that still had a score pending."""
    sealed: int
    batch_ids: list[str]
    """Those that were open. An aggregator makes them final."""


def cancel_run(database: Database, run: str) -> Cancelled:
    """What a client submits from now on is new work, and is left alone."""
    pace = Pace(database)
    with database.read() as connection:
        open_ids = _open_batches(connection, run)
    for batch_id in open_ids:
        # First, so that whoever is still storing its parts stops.
        with pace.write() as connection:
            connection.execute(update(batches).where(batches.c.id == batch_id).values(open_digest=None))
    with database.read() as connection:
        newest = connection.scalar(select(func.max(groups.c.id))) or 0

    # In parts, since `close` would cancel a batch of any size in one transaction.
    sealed = _seal(pace, run, newest)
    cancelled = _cancel_work(database, pace, run, newest)
    with database.read() as connection:
        batch_ids = sorted({*open_ids, *_open_batches(connection, run, only_unsubmitted=True)})
    for batch_id in batch_ids:
        with pace.write() as connection:
            close(connection, batch_id)
    return Cancelled(cancelled, sealed, batch_ids)


def still_open(connection: Connection, batch_ids: list[str]) -> list[str]:
    unfinished = select(batches.c.id).where(in_ids(batches.c.id), batches.c.finished_at.is_(None))
    return list(connection.scalars(unfinished, {"ids": batch_ids}))


def _open_batches(connection: Connection, run: str, only_unsubmitted: bool = False) -> list[str]:
    found = select(batches.c.id).where(batches.c.run == run, batches.c.finished_at.is_(None))
    return list(
        connection.scalars(found.where(batches.c.open_digest.is_(None)) if only_unsubmitted else found)
    )


def _cancel_work(database: Database, pace: Pace, run: str, newest: int) -> int:
    pending = (
        select(work.c.group_id).join(lanes).where(lanes.c.run == run, unindexed(work.c.group_id) <= newest)
    )
    count = 0
    while True:
        with database.read() as connection:
            group_ids = set(connection.scalars(pending.limit(pace.rows)))
        if not group_ids:
            return count
        with pace.write() as connection:
            locked = lock_groups(connection, group_ids)
            for group in locked.values():
                cancel(connection, group, "its run was cancelled")
                if group.assembling_at is not None:  # or a later rollout would miss its group's scores
                    singles.into_batch(connection, run, [group.id])
            advance(connection, locked)
        count += len(locked)


def _seal(pace: Pace, run: str, newest: int) -> int:
    """Unlike `collect`, this reaches superseded groups too."""
    ours = unindexed(groups.c.run) == run, unindexed(groups.c.id) <= newest
    assembling = select(groups.c.id).where(is_set(groups.c.assembling_at), *ours).limit(32)
    sealed = 0
    while True:
        with pace.write() as connection:
            locked = lock_groups(connection, connection.scalars(assembling).all())
            if not locked:
                return sealed
            for group in (group for group in locked.values() if group.assembling_at is not None):
                singles.into_batch(connection, run, [group.id])
                sealed += 1
