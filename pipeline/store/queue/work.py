"""How a group moves on: work is created, unblocked and cancelled, and then the group is ready."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from sqlalchemy import Connection, delete, select, update

from rewardline._pipeline.common.worker_kinds import AGGREGATOR_QUEUE
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.types import Backlog, Failure
from rewardline._pipeline.store.db.dialects import Record, in_ids, insert_rows, unindexed
from rewardline._pipeline.store.db.tables import MemberState, groups, members, rollouts, scores, work
from rewardline._pipeline.store.queue.versions import (
    MOST_RESCORINGS,
    drop_scores,
    fail_scores,
    mixed_components,
)
from rewardline._pipeline.store.rows.rubrics import lane_id, load_rubric
from rewardline._pipeline.store.rows.scores import score_row

LockedGroups = Mapping[int, Record]

_LOCK = (
    select(*groups.c["id", "run", "step", "size", "rubric_hash", "assembling_at", "funded"])
    .add_columns(*groups.c["setup", "rescorings"])
    .where(in_ids(groups.c.id))
    .order_by(groups.c.id)
    .with_for_update(key_share=True)
)
_PENDING = select(*work.c["id", "group_id", "rollout_id", "lane_id", "blocked"]).where(
    in_ids(work.c.group_id)
)
_UNBLOCK = update(work).where(in_ids(work.c.id)).values(blocked=False)
_MAKE_READY = (
    update(members)
    .where(in_ids(members.c.group_id), unindexed(members.c.state) == MemberState.WAITING)
    .values(state=MemberState.READY)
    .returning(members.c.group_id)
)


def lock_groups(connection: Connection, group_ids: Collection[int]) -> LockedGroups:
    return {row.id: row for row in connection.execute(_LOCK, {"ids": set(group_ids)}).all()}


class NewWork:
    """Collects the work for new groups and rollouts, to insert it at once."""

    def __init__(self, run: str, setup: str | None) -> None:
        """`setup` is that of the groups."""
        self._run, self._setup, self._created_at = run, setup, time.time()
        self._rows: list[dict[str, Any]] = []
        self._due: Counter[tuple[str, int, str]] = Counter()

    def for_group(
        self, rubric: Rubric, group_id: int, step: int, assembling: bool, only: Collection[str] = ()
    ) -> None:
        self._add(rubric, group_id, step, None, assembling, only)

    def for_rollout(
        self, rubric: Rubric, group_id: int, step: int, rollout_id: int, only: Collection[str] = ()
    ) -> None:
        self._add(rubric, group_id, step, rollout_id, False, only)

    def _add(
        self,
        rubric: Rubric,
        group_id: int,
        step: int,
        rollout_id: int | None,
        blocked: bool,
        only: Collection[str],
    ) -> None:
        for name in only or rubric.components:
            component = rubric.components[name]
            if component.whole_group == (rollout_id is None):
                waits = blocked or bool(rubric.needs[name])  # `advance` frees it if those are scored
                lane = lane_id(self._run, rubric.hash, name, self._setup)
                self._rows.append(
                    {
                        "lane_id": lane,
                        "group_id": group_id,
                        "rollout_id": rollout_id,
                        "step": step,
                        "blocked": waits,
                        "created_at": self._created_at,
                    }
                )
                self._due[component.queue, step, name] += not waits

    def insert(self, connection: Connection) -> list[Backlog]:
        if self._rows:
            insert_rows(connection, work, self._rows)
        return [Backlog(queue, self._run, step, name, n) for (queue, step, name), n in self._due.items() if n]


def advance(connection: Connection, locked: LockedGroups, may_rescore: bool = False) -> list[Backlog]:
    """Unblock what no longer waits, and hand groups with no work left to the aggregator.

    One that two versions of a function have scored is scored again, or else fails.
    """
    due: Counter[tuple[str, str, int, str | None]] = Counter()
    remaining = defaultdict(list)
    for row in connection.execute(_PENDING, {"ids": locked}).all():
        remaining[row.group_id].append(row)

    freed = []
    for group_id, rows in remaining.items():
        if any(row.blocked for row in rows):
            group = locked[group_id]
            rubric = load_rubric(connection, group.rubric_hash)
            for work_id, name in _unblocked(group, rubric, rows):
                freed.append(work_id)
                due[rubric.components[name].queue, group.run, group.step, name] += 1
    if freed:
        connection.execute(_UNBLOCK, {"ids": freed})

    scored, again = locked.keys() - remaining.keys(), []
    for group_id, mixed in mixed_components(connection, [locked[each] for each in scored]).items():
        if may_rescore and (locked[group_id].rescorings or 0) < MOST_RESCORINGS:
            again += _rescore(connection, locked[group_id], mixed)
            scored.remove(group_id)
        else:
            fail_scores(connection, locked[group_id], mixed)
    if scored:
        for group_id in connection.scalars(_MAKE_READY, {"ids": scored}):
            due[AGGREGATOR_QUEUE, locked[group_id].run, locked[group_id].step, None] += 1
    return [Backlog(*key, count) for key, count in due.items()] + again


def _rescore(connection: Connection, group: Record, mixed: set[str]) -> list[Backlog]:
    names, rollout_ids = drop_scores(connection, group, mixed)
    rubric, new_work = load_rubric(connection, group.rubric_hash), NewWork(group.run, group.setup)
    for rollout_id in rollout_ids:
        new_work.for_rollout(rubric, group.id, group.step, rollout_id, names)
    new_work.for_group(rubric, group.id, group.step, assembling=False, only=names)
    return new_work.insert(connection) + advance(connection, {group.id: group})


def _component_by_lane(group: Record, rubric: Rubric) -> dict[int, str]:
    return {lane_id(group.run, group.rubric_hash, name, group.setup): name for name in rubric.components}


def _unblocked(group: Record, rubric: Rubric, remaining: list[Record]) -> Iterable[tuple[int, str]]:
    names = _component_by_lane(group, rubric)
    pending = {(names[row.lane_id], row.rollout_id) for row in remaining}
    pending_for_anyone = {name for name, _ in pending}
    for row in remaining:
        if not row.blocked:
            continue
        needs = rubric.needs[names[row.lane_id]]
        if row.rollout_id is None:
            waits = group.assembling_at is not None or not pending_for_anyone.isdisjoint(needs)
        else:
            waits = any((need, row.rollout_id) in pending or (need, None) in pending for need in needs)
        if not waits:
            yield row.id, names[row.lane_id]


def cancel(connection: Connection, group: Record, reason: str, rollout_id: int | None = None) -> None:
    """Record the pending work of a locked group, or of one of its rollouts, as cancelled."""
    which = [work.c.group_id == group.id, *([work.c.rollout_id == rollout_id] if rollout_id else [])]
    dropped = connection.execute(
        delete(work).where(*which).returning(work.c.lane_id, work.c.rollout_id)
    ).all()
    rubric = load_rubric(connection, group.rubric_hash)
    names = _component_by_lane(group, rubric)
    arrived = select(rollouts.c.id).where(
        rollouts.c.group_id == group.id, rollouts.c.position.is_not(None), rollouts.c.completion.is_not(None)
    )
    rows = [
        score_row(each, score, Failure("cancelled", reason))
        for lane, only in dropped
        for each in ([only] if only else connection.scalars(arrived).all())
        for score in rubric.components[names[lane]].weights(names[lane])
    ]
    if rows:
        insert_rows(connection, scores, rows)
