"""What the aggregator reads and writes. It works in one transaction, so a crash leaves nothing to recover."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, exists, func, literal_column, not_, select, update

from rewardline._pipeline.common.worker_kinds import AGGREGATOR_QUEUE, chunk_size
from rewardline._pipeline.rollouts.types import Backlog, Score
from rewardline._pipeline.store.db.dialects import Record, in_ids, insert_rows, now, update_rows
from rewardline._pipeline.store.db.tables import (
    batches,
    groups,
    members,
    results,
    results_with_rollouts,
    rollouts,
    scores,
)
from rewardline._pipeline.store.rows.scores import SCORE_COLUMNS, by_rollout

# As literal text, so that a prepared plan knows how few such rows there are.
_ready = members.c.state == literal_column("'ready'")
_wanted = _ready, not_(in_ids(members.c.batch_id, "set_aside"))
_members = select(
    *members.c["id", "batch_id", "group_id"], *groups.c["run", "step", "rubric_hash", "size", "rollout_bytes"]
).join_from(members, groups)
_BY_ID = _members.where(in_ids(members.c.id))
_TAKE = (
    _members.where(*_wanted)
    .order_by(members.c.id + 0)  # not by the primary key's index, which walks all that is done
    .limit(chunk_size(AGGREGATOR_QUEUE))
    .with_for_update(of=members, key_share=True, skip_locked=True)
)
_SCORES = (
    select(rollouts.c.group_id, *SCORE_COLUMNS)
    .join_from(rollouts, scores)
    .where(in_ids(rollouts.c.group_id), rollouts.c.position.is_not(None))
    .order_by(rollouts.c.position)
)
_DONE = update(members).where(in_ids(members.c.id)).values(state="done")
_LOCK = (
    select(batches.c.id).where(in_ids(batches.c.id)).order_by(batches.c.id).with_for_update(key_share=True)
)
_FINISH = (
    update(batches)
    .where(
        in_ids(batches.c.id),
        batches.c.filling_at.is_(None),
        *(
            ~exists().where(members.c.batch_id == batches.c.id, members.c.state == state)
            for state in ("waiting", "ready")
        ),
    )
    .values(finished_at=now(), open_digest=None)
    .returning(batches.c.id, batches.c.finished_at - batches.c.created_at)
)
_UNSCALED = (
    select(*results.c["member_id", "position", "reward", "group_advantage"], rollouts.c.length)
    .add_columns(members.c.batch_id, *groups.c["rubric", "rubric_hash"])
    .select_from(results_with_rollouts)
    .where(in_ids(members.c.batch_id), results.c.advantage.is_(None))
    .order_by(members.c.ordinal, results.c.position)
)


def ready_backlog(connection: Connection, set_aside: Collection[str] = ()) -> list[Backlog]:
    key = groups.c.run, groups.c.step
    counts = select(*key, func.count()).join_from(members, groups).where(*_wanted).group_by(*key)
    rows = connection.execute(counts, {"set_aside": set_aside})
    return [Backlog(AGGREGATOR_QUEUE, run, step, None, count) for run, step, count in rows]


def take_ready(connection: Connection, set_aside: Collection[str]) -> Sequence[Record]:
    """Scored groups, but for those of the batches that are set aside."""
    return connection.execute(_TAKE, {"set_aside": set_aside}).all()


def take(connection: Connection, member_ids: Collection[int]) -> Sequence[Record]:
    """Members that the caller's own transaction has made, and so need no lock."""
    return connection.execute(_BY_ID, {"ids": member_ids}).all()


def group_scores(
    connection: Connection, group_ids: Collection[int]
) -> Mapping[int, dict[int, dict[str, Score]]]:
    """Each group's scores by rollout, in order of position. Rollouts that never arrived are included."""
    rows = defaultdict(list)
    for group_id, *score in connection.execute(_SCORES, {"ids": group_ids}).all():
        rows[group_id].append(score)
    return {group_id: by_rollout(each) for group_id, each in rows.items()}


def save_results(connection: Connection, statuses: Mapping[int, str], rows: list[dict[str, Any]]) -> None:
    insert_rows(connection, results, rows)
    for status in set(statuses.values()):
        ids = [member_id for member_id, each in statuses.items() if each == status]
        connection.execute(_DONE, {"ids": ids, "status": status})


def finish_complete(connection: Connection, batch_ids: Collection[str]) -> dict[str, float]:
    """Mark the batches whose groups are all done as final. Returns the seconds that each has taken."""
    # Without the lock, two aggregators that end a batch together would each leave it to the other.
    connection.execute(_LOCK, {"ids": batch_ids}).all()
    return dict(connection.execute(_FINISH, {"ids": batch_ids}).all())


def unscaled(connection: Connection, batch_ids: Collection[str]) -> Sequence[Record]:
    """The results of these batches that wait for batch-wide scaling."""
    return connection.execute(_UNSCALED, {"ids": batch_ids}).all()


def save_scaled(connection: Connection, scaled: Sequence[tuple[Record, float]]) -> None:
    rows = [(*row[:2], value) for row, value in scaled]
    update_rows(connection, results, ("member_id", "position", "advantage"), rows)
