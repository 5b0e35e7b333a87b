"""Turns scored groups into rewards and advantages, and makes their batches final.

An aggregator does this in one transaction, so a crash leaves nothing to recover.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice
from typing import Any, TypeVar

from sqlalchemy import Connection, exists, func, not_, null, select, update

from rewardline._pipeline.common.sizes import in_parts
from rewardline._pipeline.common.worker_kinds import AGGREGATOR_QUEUE, chunk_size
from rewardline._pipeline.config.advantage import AdvantageOptions
from rewardline._pipeline.rollouts.types import Backlog
from rewardline._pipeline.scoring.advantages import (
    scale_batch,
)
from rewardline._pipeline.store.db.connection import IDLE_IN_TRANSACTION_SECONDS, allow_idle
from rewardline._pipeline.store.db.deadlines import patience
from rewardline._pipeline.store.db.dialects import (
    Record,
    in_ids,
    inlined,
    insert_rows,
    unindexed,
    update_rows,
)
from rewardline._pipeline.store.db.tables import (
    MemberState,
    batches,
    groups,
    members,
    results,
    results_with_rollouts,
    rollouts,
    turn_results,
)
from rewardline._pipeline.store.queue.batches import ENTER, BatchState, awaits_parts
from rewardline._pipeline.store.queue.outcomes import GroupOutcome, outcomes_of, reads_rollouts
from rewardline._pipeline.store.rows.rubrics import load_rubric

T = TypeVar("T")

SCALING_SECONDS = 600
SCALED_IN_A_SECOND = 5000  # on a slow machine

_ready = members.c.state == inlined(MemberState.READY)
_wanted = _ready, not_(in_ids(members.c.batch_id, "set_aside"))
_members = (
    select(*members.c["id", "batch_id", "group_id"])
    .add_columns(*groups.c["run", "step", "name", "rubric", "rubric_hash", "size", "rollout_bytes"])
    .join_from(members, groups)
)
_BY_ID = _members.where(in_ids(members.c.id)).order_by(members.c.ordinal)
_TAKE = (
    _members.where(*_wanted)
    .order_by(unindexed(members.c.id))
    .limit(chunk_size(AGGREGATOR_QUEUE))
    .with_for_update(of=members, key_share=True, skip_locked=True)
)
_DONE = update(members).where(in_ids(members.c.id)).values(state=MemberState.DONE)
_LOCK = (
    select(batches.c.id).where(in_ids(batches.c.id)).order_by(batches.c.id).with_for_update(key_share=True)
)
_FINISH = (
    ENTER[BatchState.FINAL]
    .where(
        ~awaits_parts,
        *(
            ~exists().where(members.c.batch_id == batches.c.id, members.c.state == state)
            for state in (MemberState.WAITING, MemberState.READY)
        ),
    )
    .returning(batches.c.id, batches.c.finished_at - batches.c.created_at)
)
_UNSCALED_MEMBERS = (
    _members.where(in_ids(members.c.batch_id))
    .where(exists().where(results.c.member_id == members.c.id, results.c.advantage.is_(None)))
    .order_by(members.c.ordinal)
)
_UNSCALED = (
    select(*results.c["member_id", "position", "reward", "group_advantage"])
    .where(in_ids(results.c.member_id))
    .order_by(results.c.member_id, results.c.position)
)
_WITHOUT_LENGTHS = _UNSCALED.add_columns(null())
_WITH_LENGTHS = _UNSCALED.add_columns(rollouts.c.length).select_from(results_with_rollouts)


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


def aggregate(
    connection: Connection, ready: Sequence[Record], whole: Collection[str] = ()
) -> list[GroupOutcome]:
    """The batches in `whole` have all their members here, in order, and are scaled at once."""

    def bytes_read(member: Record) -> int:
        reads_text = reads_rollouts(load_rubric(connection, member.rubric_hash))
        return int(member.size * member.rollout_bytes) if reads_text else 0

    outcomes = [each for part in in_parts(ready, bytes_read) for each in outcomes_of(connection, part)]
    unscaled = [each for each in outcomes if each.advantages is None and each.member.batch_id in whole]
    for options, together in _scaled_together(connection, unscaled, lambda each: each.member):
        rows = [
            row
            for each in together
            for row in zip(each.rewards.totals, each.in_group.scalar, each.lengths, strict=True)
        ]
        scaled = iter(_scaled(options, rows))
        for each in together:
            each.advantages = list(islice(scaled, len(each.scores)))
    if outcomes:
        _save(connection, outcomes)
    return outcomes


def _save(connection: Connection, outcomes: Sequence[GroupOutcome]) -> None:
    turn_rows = [turns.row(each.member.id, at) for each in outcomes for at, turns in enumerate(each.turns)]
    if turn_rows:
        insert_rows(connection, turn_results, turn_rows)
    insert_rows(connection, results, [row for each in outcomes for row in _result_rows(each)])
    for status in {each.rewards.status for each in outcomes}:
        ids = [each.member.id for each in outcomes if each.rewards.status == status]
        connection.execute(_DONE, {"ids": ids, "status": status})


def _result_rows(outcome: GroupOutcome) -> list[dict[str, Any]]:
    member_id, rewards, components = outcome.member.id, outcome.rewards, outcome.in_group.components.items()
    return [
        {
            "member_id": member_id,
            "position": position,
            "reward": reward,
            "group_advantage": advantage,
            "advantage": outcome.advantages and outcome.advantages[position],
            "component_advantages": {name: values[position] for name, values in components},
            "error": error,
        }
        for position, (reward, advantage, error) in enumerate(
            zip(rewards.totals, outcome.in_group.scalar, outcome.errors, strict=True)
        )
    ]


def finish(connection: Connection, batch_ids: Collection[str]) -> dict[str, float]:
    """Scale those whose groups are all done, and make them final. Returns the seconds that each took."""
    # Without the lock, two aggregators that end a batch together would each leave it to the other.
    connection.execute(_LOCK, {"ids": batch_ids}).all()
    final: dict[str, float] = dict(connection.execute(_FINISH, {"ids": batch_ids}).all())
    if final:
        with patience(SCALING_SECONDS):
            _scale(connection, final)
    return final


def _scale(connection: Connection, batch_ids: Collection[str]) -> None:
    unscaled = connection.execute(_UNSCALED_MEMBERS, {"ids": batch_ids}).all()
    if (count := sum(member.size for member in unscaled)) > SCALED_IN_A_SECOND:
        allow_idle(connection, IDLE_IN_TRANSACTION_SECONDS + count / SCALED_IN_A_SECOND)
    for options, together in _scaled_together(connection, unscaled, lambda member: member):
        by_member: dict[int, list[tuple[Any, ...]]] = {member.id: [] for member in together}
        query = _WITH_LENGTHS if options.scales_by_token else _WITHOUT_LENGTHS
        for row in map(tuple, connection.execute(query, {"ids": by_member}).all()):
            by_member[row[0]].append(row)
        rows = [row for each in by_member.values() for row in each]
        scaled = _scaled(options, [row[2:] for row in rows])
        changed = [(*row[:2], advantage) for row, advantage in zip(rows, scaled, strict=True)]
        update_rows(connection, results, ("member_id", "position", "advantage"), changed)


def _scaled_together(
    connection: Connection, groups: Iterable[T], member_of: Callable[[T], Record]
) -> list[tuple[AdvantageOptions, list[T]]]:
    together = defaultdict(list)
    for group in groups:
        member = member_of(group)
        options = load_rubric(connection, member.rubric_hash).advantage
        together[options, member.batch_id, member.rubric if options.batch_norm == "rubric" else None].append(
            group
        )
    return [(key[0], each) for key, each in together.items()]


def _scaled(options: AdvantageOptions, rows: Sequence[tuple[Any, ...]]) -> list[float]:
    """Each row has a rollout's reward, its advantage in its group, and its length."""
    valid = [row for row in rows if row[0] is not None]
    rewards, advantages, lengths = ([row[column] for row in valid] for column in range(3))
    scaled = iter(scale_batch(options, advantages, rewards, lengths))
    return [0.0 if row[0] is None else next(scaled) for row in rows]
