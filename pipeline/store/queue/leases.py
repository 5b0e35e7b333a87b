"""Claiming work under a lease, and recording under that lease."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, Executable, bindparam, case, delete, false, func, select, update

from rewardline._pipeline.common.worker_kinds import chunk_size
from rewardline._pipeline.rollouts.types import Backlog
from rewardline._pipeline.store.db.dialects import in_ids, insert_rows, now
from rewardline._pipeline.store.db.tables import groups, lanes, runs, scores, work
from rewardline._pipeline.store.queue.work import advance, lock_groups

LEASE_SECONDS = 10
SUSPECT_AFTER_EXPIRIES = 2
ALONE_AFTER_EXPIRIES = 4
MOST_CHUNKS_SENT_AGAIN = 32
BYTES_IN_A_CLAIM = 16 * 2**20

_due = (work.c.blocked == false()) & (work.c.due_at <= now())
# Work that is due while it still has a holder has outlived its lease.
_expiries = work.c.expiries + case((work.c.holder.is_(None), 0), else_=1)
_oldest_first = (work.c.step, work.c.id)
_bytes = (
    select(groups.c.rollout_bytes * case((work.c.rollout_id.is_(None), groups.c.size), else_=1))
    .where(groups.c.id == work.c.group_id)
    .correlate(work)
    .scalar_subquery()
)


@dataclass(frozen=True)
class Lane:
    """A lane with work due. `step` and `expiries` are those of the work at its head."""

    id: int
    run: str
    rubric_hash: str
    component: str
    setup: str | None
    step: int
    expiries: int
    resource_fingerprints: dict[str, str] | None = field(compare=False)

    @property
    def suspect(self) -> bool:
        return self.expiries >= SUSPECT_AFTER_EXPIRIES

    @property
    def runs_alone(self) -> bool:
        return self.expiries >= ALONE_AFTER_EXPIRIES


@dataclass(frozen=True)
class Lease:
    id: int
    group_id: int
    rollout_id: int | None
    step: int
    postponements: int
    expiries: int
    created_at: float


@dataclass(frozen=True)
class Release:
    """Work handed back unscored, to be claimed again after a while."""

    after_seconds: float = 0
    blamed: bool = False
    broke_worker: bool = False
    """It counts as an expired lease, since this work may be the cause."""


Settlement = tuple[Lease, list[dict[str, Any]] | Release]
"""A lease with its score rows, or its release."""

_head = select(work.c.step).where(work.c.lane_id == lanes.c.id, _due).order_by(*_oldest_first).limit(1)
_LANES = (
    select(*lanes.c["id", "run", "rubric_hash", "component", "setup"])
    .add_columns(runs.c.meanings.label("resource_fingerprints"))
    .add_columns(_head.label("step"), _head.with_only_columns(_expiries).label("expiries"))
    .outerjoin_from(lanes, runs, runs.c.name == lanes.c.run)
    .where(lanes.c.queue == bindparam("queue"), _head.scalar_subquery().is_not(None))
)


def _claim_statement(*order: Any) -> Executable:
    chosen = (
        select(work.c.id, _bytes.label("bytes"), *(each.label(f"key_{at}") for at, each in enumerate(order)))
        .where(work.c.lane_id == bindparam("lane"), _due)
        .where(_expiries.between(bindparam("low"), bindparam("high")))
        .order_by(*order)
        .limit(bindparam("most"))
        .with_for_update(skip_locked=True)
        .cte("chosen")
        .prefix_with("MATERIALIZED")  # or PostgreSQL may run it again for each row, and pass the limit
    )
    before = func.sum(chosen.c.bytes).over(order_by=list(chosen.c)[2:]) - chosen.c.bytes
    summed = select(chosen.c.id, before.label("before")).subquery()
    return (
        update(work)
        .where(work.c.id.in_(select(summed.c.id).where(summed.c.before < bindparam("most_bytes"))))
        .values(holder=bindparam("worker"), due_at=now() + LEASE_SECONDS, expiries=_expiries)
        .returning(*work.c["id", "group_id", "rollout_id", "step", "postponements", "expiries", "created_at"])
    )


_CLAIM = _claim_statement(*_oldest_first)
# They take turns, so that kills from outside do not all fall on the same one.
_CLAIM_ALONE = _claim_statement(_expiries, *_oldest_first)
_BYTES = select(func.sum(_bytes)).select_from(work).where(in_ids(work.c.id))
_ours = in_ids(work.c.id), work.c.holder == bindparam("worker")
_HELD = select(work.c.id).where(*_ours)
_RENEW = (
    update(work)
    .where(work.c.id.in_(_HELD.with_for_update(skip_locked=True).correlate(None)))
    .values(due_at=now() + LEASE_SECONDS)
)
_FINISH = delete(work).where(*_ours).returning(work.c.id)
_RELEASE = (
    update(work)
    .where(*_ours)
    .values(
        holder=None,
        due_at=now() + bindparam("after"),
        postponements=work.c.postponements + bindparam("more"),
        expiries=work.c.expiries + bindparam("broke"),
    )
)


def due_lanes(connection: Connection, queue: str) -> list[Lane]:
    return [Lane(**row) for row in connection.execute(_LANES, {"queue": queue}).mappings()]


def due_backlog(connection: Connection, queue: str, due_in: Collection[Lane]) -> list[Backlog]:
    found = []
    for lane in due_in:
        due = select(work.c.step).where(work.c.lane_id == lane.id, _due).order_by(*_oldest_first)
        first = due.limit(MOST_CHUNKS_SENT_AGAIN * chunk_size(queue)).subquery()
        for step, count in connection.execute(select(first.c.step, func.count()).group_by(first.c.step)):
            found.append(Backlog(queue, lane.run, step, lane.component, count))
    return found


def claim(connection: Connection, lane: Lane, holder: str, most: int) -> list[Lease]:
    """Suspects are claimed only with their like, so that they take no innocent work down with them."""
    low, high = (lane.expiries, lane.expiries) if lane.suspect else (0, SUSPECT_AFTER_EXPIRIES - 1)
    statement = _CLAIM
    if lane.runs_alone:
        statement, low, most = _CLAIM_ALONE, ALONE_AFTER_EXPIRIES, 1
    rows = connection.execute(
        statement,
        {
            "lane": lane.id,
            "worker": holder,
            "most": most,
            "most_bytes": BYTES_IN_A_CLAIM,
            "low": low,
            "high": high,
        },
    )
    return sorted((Lease(*row) for row in rows.all()), key=lambda lease: lease.id)


def bytes_of(connection: Connection, leases: Collection[Lease]) -> int:
    return int(connection.scalar(_BYTES, {"ids": [lease.id for lease in leases]}) or 0)


def renew(connection: Connection, holder: str, work_ids: Collection[int]) -> set[int]:
    """Returns the ids still held; the others were cancelled, recorded or taken over."""
    if not work_ids:
        return set()
    connection.execute(_RENEW, {"ids": work_ids, "worker": holder})
    return set(connection.scalars(_HELD, {"ids": work_ids, "worker": holder}))


def settle(connection: Connection, holder: str, settlements: Sequence[Settlement]) -> list[Backlog]:
    """Record scores and release the rest. What is no longer `holder`'s is dropped."""
    scored: dict[int, list[dict[str, Any]]] = {}
    released: dict[Release, list[int]] = {}
    for lease, settlement in settlements:
        if isinstance(settlement, Release):
            released.setdefault(settlement, []).append(lease.id)
        else:
            scored[lease.id] = settlement

    locked = lock_groups(connection, [lease.group_id for lease, _ in settlements])
    for release, ids in released.items():
        delay = {
            "after": release.after_seconds,
            "more": int(release.blamed),
            "broke": int(release.broke_worker),
        }
        connection.execute(_RELEASE, {"ids": ids, "worker": holder, **delay})
    held = connection.scalars(_FINISH, {"ids": scored, "worker": holder}).all()
    if rows := [row for work_id in held for row in scored[work_id]]:
        insert_rows(connection, scores, rows)
    return advance(connection, locked, may_rescore=True) if held else []
