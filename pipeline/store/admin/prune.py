"""Dropping final batches, and then whatever nothing uses. A command that dies is just run again."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    FromClause,
    Select,
    and_,
    delete,
    exists,
    func,
    select,
)

from rewardline._pipeline.store.admin.prune_orphans import drop_unused_rubrics, drop_unused_runs
from rewardline._pipeline.store.db import tables
from rewardline._pipeline.store.db.connection import Database
from rewardline._pipeline.store.db.dialects import Record, in_ids, unindexed
from rewardline._pipeline.store.db.pacing import Pace
from rewardline._pipeline.store.db.tables import batches, groups, members, results, rollouts, scores, verdicts
from rewardline._pipeline.store.queries.failures import KEY
from rewardline._pipeline.store.queue.work import lock_groups
from rewardline._pipeline.store.rows import contents

BATCHES_IN_A_PAGE = 256
CONTENTS_IN_A_PAGE = 64


@dataclass(frozen=True)
class PruneFilter:
    """The batches that were final by `cutoff`, of one run or all. `verdicts`: those cached by then too."""

    run: str | None
    cutoff: float
    verdicts: bool = False

    def _is_old(self, batch: FromClause) -> ColumnElement[bool]:
        of_run = [unindexed(batch.c.run) == self.run] if self.run else []
        return and_(batch.c.finished_at.is_not(None), batch.c.finished_at <= self.cutoff, *of_run)

    def condition(self) -> ColumnElement[bool]:
        """Not if that would bring back into the views a superseded group that has to stay."""
        member, group, older = members.alias(), groups.alias(), groups.alias()
        its_member, its_batch = members.alias(), batches.alias()
        older_is_kept = older.c.assembling_at.is_not(None) | exists().where(
            its_member.c.group_id == older.c.id,
            its_batch.c.id == its_member.c.batch_id,
            ~self._is_old(its_batch),
        )
        hides = exists().where(
            *(older.c[key] == group.c[key] for key in KEY), older.c.id < group.c.id, older_is_kept
        )
        return self._is_old(batches) & ~exists().where(
            member.c.batch_id == batches.c.id, group.c.id == member.c.group_id, hides
        )


def count_old(connection: Connection, old: PruneFilter) -> Counter[str]:
    """What `prune_old` would drop."""
    going = select(batches.c.id).where(old.condition()).cte("going").prefix_with("MATERIALIZED")
    theirs = (
        select(members.c.group_id, func.count().label("places"))
        .join(going, going.c.id == members.c.batch_id)
        .group_by(members.c.group_id)
        .subquery()
    )
    in_no_other = (
        theirs.c.places == select(func.count()).where(members.c.group_id == groups.c.id).scalar_subquery()
    )
    number = select(func.count()).select_from(going).scalar_subquery()
    totals = select(number, func.count(), func.sum(groups.c.size)).join_from(
        theirs, groups, groups.c.id == theirs.c.group_id
    )
    counts = connection.execute(totals.where(in_no_other)).one()
    found = Counter(
        {name: int(n or 0) for name, n in zip(("batches", "groups", "rollouts"), counts, strict=True)}
    )
    if old.verdicts:
        expired = select(func.count()).where(verdicts.c.created_at <= old.cutoff)
        found["verdicts"] = connection.execute(expired).scalar_one()
    return found


def prune_old(database: Database, old: PruneFilter) -> Counter[str]:
    dropped = Counter(batches=0, groups=0, rollouts=0)
    pace, runs = Pace(database), set()
    going = select(batches.c.id, batches.c.run).where(old.condition())
    for page in _pages(database, going, batches.c.id, lambda: BATCHES_IN_A_PAGE):
        runs |= {batch.run for batch in page}
        _drop_batches(pace, [batch.id for batch in page], dropped)
    for page in _pages(database, contents.UNUSED, tables.contents.c.hash, lambda: CONTENTS_IN_A_PAGE):
        with pace.write() as connection:
            contents.drop_unused(connection, [row.hash for row in page])
    if old.verdicts:
        dropped["verdicts"] = _drop_verdicts(database, old.cutoff)
    dropped["runs"] = drop_unused_runs(database, old.run, runs)
    dropped["rubrics"] = drop_unused_rubrics(database)
    return dropped


def _pages(
    database: Database, query: Select[*tuple[Any, ...]], key: Column[str], size: Callable[[], int]
) -> Iterator[list[Record]]:
    """Searched for outside the transactions that write. `key` is the query's first column."""
    after = ""
    while True:
        with database.read() as connection:
            page = list(connection.execute(query.where(key > after).order_by(key).limit(size())))
        if not page:
            return
        yield page
        after = page[-1][0]


def _drop_batches(pace: Pace, batch_ids: list[str], dropped: Counter[str]) -> None:
    theirs = (
        select(members.c.id, members.c.group_id, groups.c.size).join(groups).where(in_ids(members.c.batch_id))
    )
    while True:
        with pace.write() as connection:
            part = pace.part(connection.execute(theirs.limit(pace.rows), {"ids": batch_ids}).all())
            if not part:
                dropped["batches"] += _delete(connection, batches.c.id, batch_ids)
                return
            # Locked before it is asked who else has them, since `collect` and `retry` share groups.
            locked = lock_groups(connection, [member.group_id for member in part])
            _delete(connection, results.c.member_id, [member.id for member in part])
            _delete(connection, tables.turn_results.c.member_id, [member.id for member in part])
            _delete(connection, members.c.id, [member.id for member in part])
            shared = select(members.c.group_id).where(in_ids(members.c.group_id))
            unused = list(locked.keys() - set(connection.scalars(shared, {"ids": locked})))
            ids = select(rollouts.c.id).where(in_ids(rollouts.c.group_id))
            _delete(connection, scores.c.rollout_id, connection.scalars(ids, {"ids": unused}).all())
            _delete(connection, rollouts.c.group_id, unused)
            dropped["groups"] += _delete(connection, groups.c.id, unused)
            dropped["rollouts"] += sum(locked[group_id].size for group_id in unused)


def _drop_verdicts(database: Database, cutoff: float) -> int:
    pace, count = Pace(database), 0
    expired = verdicts.c.created_at <= cutoff
    for page in _pages(
        database, select(verdicts.c.request).where(expired), verdicts.c.request, lambda: pace.rows
    ):
        with pace.write() as connection:
            gone = delete(verdicts).where(in_ids(verdicts.c.request), expired)
            count += connection.execute(gone, {"ids": [row.request for row in page]}).rowcount
    return count


def _delete(connection: Connection, column: Column[Any], keys: Sequence[int] | Sequence[str]) -> int:
    return connection.execute(delete(column.table).where(in_ids(column)), {"ids": keys}).rowcount
