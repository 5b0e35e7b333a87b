"""A run's failures again: each final batch that holds some is followed by a batch that supersedes it.

The new batch has a new version of each group that failed, and shares the others with the old batch,
so batch-wide scaling runs over the same groups. It is stored in parts, like any large batch.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Select, select

from rewardline._pipeline.common.errors import RewardlineError
from rewardline._pipeline.rollouts.types import Backlog
from rewardline._pipeline.store.admin.retry_copies import copy_groups
from rewardline._pipeline.store.db.connection import Database
from rewardline._pipeline.store.db.dialects import (
    Record,
    database_time,
    has_prefix,
    in_ids,
    unindexed,
)
from rewardline._pipeline.store.db.pacing import Pace
from rewardline._pipeline.store.db.tables import batches, groups, members
from rewardline._pipeline.store.queries.failures import (
    KEY,
    Selection,
    failed_groups,
    in_later_batch,
    superseded,
)
from rewardline._pipeline.store.queue.batches import (
    BatchState,
    add_members,
    create_batches,
    new_batch_id,
    set_state,
    state_of,
)
from rewardline._pipeline.store.queue.work import advance, lock_groups

# While a retry is open, its digest is this and the old batch's id. So two commands make one batch.
_MARK = "retry"


@dataclass
class Retried:
    batches: int = 0
    groups: int = 0
    scores: int = 0


def retry_failures(database: Database, wanted: Selection, send: Callable[[list[Backlog]], None]) -> Retried:
    """Also completes the run's retries whose command died before it had stored them whole."""
    tally, pace = Retried(), Pace(database)
    for old in _batches_to_retry(database, wanted):
        with pace.write() as connection:
            new = _open(connection, wanted, old)
        tally.batches += new is not None
        more = True
        while new and more:
            with pace.write() as connection:
                backlog, more = _add_part(connection, wanted, old, new, pace, tally)
            send(backlog)
    return tally


def open_retries(connection: Connection, run: str) -> list[Record]:
    found = select(batches).where(has_prefix(batches.c.open_digest, _MARK), unindexed(batches.c.run) == run)
    return list(connection.execute(found))


def _batches_to_retry(database: Database, wanted: Selection) -> Iterator[str]:
    with database.read() as connection:
        started = database_time(connection)
        retries = open_retries(connection, wanted.run)
    unfinished = [each.open_digest for each in retries if state_of(each) is BatchState.FILLING]
    yield from (digest.removeprefix(_MARK) for digest in unfinished)
    last = None
    while True:
        with database.read() as connection:
            page = failed_groups(connection, wanted, last)
            # What this command has already retried may be final, and have failed again.
            ids = {"ids": {group.batch_id for group in page}}
            found = select(batches.c.id).where(in_ids(batches.c.id), batches.c.created_at < started)
            earlier = connection.scalars(found.order_by(batches.c.created_at), ids).all()
        if not page:
            return
        yield from earlier
        last = page[-1]


def _open(connection: Connection, wanted: Selection, old: str) -> str | None:
    """The batch to fill, or None if another command has done it."""
    twin = select(batches).where(batches.c.open_digest == _MARK + old)
    if found := connection.execute(twin).first():
        return found.id if state_of(found) is BatchState.FILLING else None
    failed = _members_of(old, members.c.id).where(wanted.member_failed())
    if connection.scalar(failed.limit(1)) is None:
        return None
    created = create_batches(connection, {new_batch_id(): wanted.run}, BatchState.FILLING, _MARK + old)
    return created[0] if created else None


def _add_part(
    connection: Connection, wanted: Selection, old: str, new: str, pace: Pace, tally: Retried
) -> tuple[list[Backlog], bool]:
    """Returns the work now due, and whether more parts follow."""
    this = batches.c.id == new
    batch = connection.execute(select(batches).where(this).with_for_update(key_share=True)).one()
    if state_of(batch) in (BatchState.FILLED, BatchState.FINAL):
        return [], False
    if batch.open_digest is None:
        raise RewardlineError(f"run {wanted.run} was cancelled before all its failures had been queued")

    stored, after = _reached(connection, old, new)
    # The views show a group in its latest batch, so one that `collect` has taken since stays there.
    rest = _members_of(old, members.c.id, members.c.group_id, groups.c.size).where(
        members.c.ordinal > after, superseded | ~in_later_batch
    )
    coming = connection.execute(rest.order_by(members.c.ordinal).limit(pace.rows + 1)).all()
    part = pace.part(coming)
    present = lock_groups(connection, [member.group_id for member in part])  # `prune` may be at work
    group_ids = [member.group_id for member in part if member.group_id in present]
    failed = select(members.c.group_id).join(groups).where(in_ids(members.c.id), wanted.member_failed())
    if failed_ids := connection.scalars(failed, {"ids": [member.id for member in part]}).all():
        copies, queued = copy_groups(connection, wanted, failed_ids)
        group_ids = [copies.get(group_id, group_id) for group_id in group_ids]
        tally.groups, tally.scores = tally.groups + len(copies), tally.scores + queued
    add_members(connection, new, group_ids, stored)

    more = len(part) < len(coming)
    # With no group left whose aggregation would end it, an aggregator has to be told to.
    complete = BatchState.FILLED if group_ids else BatchState.ABANDONED
    set_state(connection, [new], BatchState.FILLING if more else complete)
    return advance(connection, lock_groups(connection, group_ids)), more


def _members_of(batch_id: str, *columns: Any) -> Select[*tuple[Any, ...]]:
    return select(*columns).join_from(members, groups).where(members.c.batch_id == batch_id)


def _reached(connection: Connection, old: str, new: str) -> tuple[int, int]:
    """How many groups the new batch has, and the place in the old batch of the last of them."""
    newest = _members_of(new, members.c.ordinal, *groups.c[KEY]).order_by(members.c.ordinal.desc())
    if (last := connection.execute(newest.limit(1)).first()) is None:
        return 0, -1
    versions = select(groups.c.id).where(*(groups.c[key] == getattr(last, key) for key in KEY))
    place = select(members.c.ordinal).where(
        members.c.group_id.in_(versions), unindexed(members.c.batch_id) == old
    )
    return last.ordinal + 1, connection.scalar(place) or 0
