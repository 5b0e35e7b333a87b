"""What the aggregator reads and writes. It works in one transaction, so a crash leaves nothing to recover."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, exists, func, insert, select, update

from pipeline.store.database import Record, now
from pipeline.store.tables import batches, groups, members, results, rollouts
from pipeline.vocabulary import AGGREGATOR_QUEUE, Backlog

_ready = members.c.state == "ready"


def ready_backlog(connection: Connection) -> list[Backlog]:
    key = groups.c.run, groups.c.step
    rows = connection.execute(
        select(*key, func.count()).join_from(members, groups).where(_ready).group_by(*key)
    )
    return [Backlog(AGGREGATOR_QUEUE, run, step, None, count) for run, step, count in rows]


def take_ready(connection: Connection, most: int) -> Sequence[Record]:
    return connection.execute(
        select(*members.c["id", "batch_id", "group_id"], *groups.c["run", "step", "rubric_hash"])
        .join_from(members, groups)
        .where(_ready)
        .order_by(members.c.id.op("+")(0))  # not by the primary key's index, which walks all that is done
        .limit(most)
        .with_for_update(of=members, key_share=True, skip_locked=True)
    ).all()


def rollout_ids(connection: Connection, group_ids: Collection[int]) -> Mapping[int, list[int]]:
    """Each group's rollouts by position, those that never arrived included."""
    found = defaultdict(list)
    placed = rollouts.c.group_id.in_(group_ids) & rollouts.c.position.is_not(None)
    query = select(rollouts.c.group_id, rollouts.c.id).where(placed).order_by(rollouts.c.position)
    for group_id, rollout_id in connection.execute(query).all():
        found[group_id].append(rollout_id)
    return found


def save_results(connection: Connection, statuses: Mapping[int, str], rows: list[dict[str, Any]]) -> None:
    connection.execute(insert(results), rows)
    for status in set(statuses.values()):
        ids = [member_id for member_id, each in statuses.items() if each == status]
        connection.execute(update(members).where(members.c.id.in_(ids)).values(state="done", status=status))


def finish_complete(connection: Connection, batch_ids: Collection[str]) -> Sequence[str]:
    """Mark the batches whose groups are all done as final, and return them."""
    # Without the lock, two aggregators that end a batch together would each wait for the other.
    these = batches.c.id.in_(batch_ids)
    connection.execute(
        select(batches.c.id).where(these).order_by(batches.c.id).with_for_update(key_share=True)
    )
    unfinished = exists().where(members.c.batch_id == batches.c.id, members.c.state.in_(["waiting", "ready"]))
    finish = update(batches).where(these, ~unfinished).values(finished_at=now(), open_digest=None)
    return connection.scalars(finish.returning(batches.c.id)).all()


def unscaled(connection: Connection, batch_ids: Collection[str]) -> Sequence[Record]:
    """The results of these batches that wait for batch-wide scaling."""
    same_rollout = (rollouts.c.group_id == groups.c.id) & (rollouts.c.position == results.c.position)
    return connection.execute(
        select(
            *results.c["member_id", "position", "reward", "group_advantage"],
            members.c.batch_id,
            *groups.c["rubric", "rubric_hash"],
            rollouts.c.length,
        )
        .select_from(members.join(results).join(groups).join(rollouts, same_rollout))
        .where(members.c.batch_id.in_(batch_ids), results.c.advantage.is_(None))
        .order_by(members.c.ordinal, results.c.position)
    ).all()


def save_scaled(connection: Connection, scaled: Sequence[tuple[Record, float]]) -> None:
    which = (results.c.member_id == bindparam("member")) & (results.c.position == bindparam("at"))
    rows = [{"member": row.member_id, "at": row.position, "advantage": value} for row, value in scaled]
    connection.execute(update(results).where(which), rows)
