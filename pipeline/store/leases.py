"""Claiming work under a lease, and recording under that lease."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, case, delete, false, func, insert, select, update

from pipeline.store.database import now
from pipeline.store.progress import advance, lock_groups, pages
from pipeline.store.tables import lanes, scores, work
from pipeline.vocabulary import Backlog, chunk_size

LEASE_SECONDS = 10
SUSPECT_AFTER_EXPIRIES = 2
MOST_CHUNKS_SENT_AGAIN = 32

_due = (work.c.blocked == false()) & (work.c.due_at <= now())
# Work that is due while it still has a holder has outlived its lease.
_expiries = work.c.expiries + case((work.c.holder.is_(None), 0), else_=1)
_oldest_first = (work.c.step, work.c.id)


@dataclass(frozen=True)
class Lane:
    """A lane with work due. `expiries` are those of the work at its head."""

    id: int
    run: str
    rubric_hash: str
    component: str
    expiries: int

    @property
    def suspect(self) -> bool:
        return self.expiries >= SUSPECT_AFTER_EXPIRIES


@dataclass(frozen=True)
class Lease:
    id: int
    group_id: int
    rollout_id: int | None
    step: int
    postponements: int


@dataclass(frozen=True)
class Release:
    """Work handed back unscored, to be claimed again after a while."""

    after_seconds: float = 0
    postponed: bool = False


Settlement = tuple[Lease, list[dict[str, Any]] | Release]
"""A lease with its score rows, or its release."""

_head = select(_expiries).where(work.c.lane_id == lanes.c.id, _due).order_by(*_oldest_first).limit(1)
_lanes_with_head = select(*lanes.c["id", "run", "rubric_hash", "component"], _head.label("expiries"))


def due_lanes(connection: Connection, queue: str) -> list[Lane]:
    rows = connection.execute(_lanes_with_head.where(lanes.c.queue == queue)).mappings()
    return [Lane(**row) for row in rows if row["expiries"] is not None]


def due_backlog(connection: Connection, queue: str) -> list[Backlog]:
    found = []
    for lane in due_lanes(connection, queue):
        due = select(work.c.step).where(work.c.lane_id == lane.id, _due).order_by(*_oldest_first)
        first = due.limit(MOST_CHUNKS_SENT_AGAIN * chunk_size(queue)).subquery()
        for step, count in connection.execute(select(first.c.step, func.count()).group_by(first.c.step)):
            found.append(Backlog(queue, lane.run, step, lane.component, count))
    return found


def claim(connection: Connection, lane: Lane, holder: str, most: int) -> list[Lease]:
    """Suspects are claimed only with their like, so that they take no innocent work down with them."""
    alike = (_expiries == lane.expiries) if lane.suspect else (_expiries < SUSPECT_AFTER_EXPIRIES)
    chosen = (
        select(work.c.id)
        .where(work.c.lane_id == lane.id, _due, alike)
        .order_by(*_oldest_first)
        .limit(most)
        .with_for_update(skip_locked=True)
    )
    ids = connection.scalars(chosen).all()
    if not ids:
        return []
    rows = connection.execute(
        update(work)
        .where(work.c.id.in_(ids))
        .values(holder=holder, due_at=now() + LEASE_SECONDS, expiries=_expiries)
        .returning(*work.c["id", "group_id", "rollout_id", "step", "postponements"])
    )
    return sorted((Lease(*row) for row in rows), key=lambda lease: lease.id)


def renew(connection: Connection, holder: str, work_ids: Collection[int]) -> set[int]:
    """Returns the ids still held; the others were cancelled, recorded or taken over."""
    held: set[int] = set()
    for page in pages(work_ids, 5000):
        ours = select(work.c.id).where(work.c.id.in_(page), work.c.holder == holder)
        unlocked = ours.with_for_update(skip_locked=True).correlate(None)
        connection.execute(update(work).where(work.c.id.in_(unlocked)).values(due_at=now() + LEASE_SECONDS))
        held.update(connection.scalars(ours))
    return held


def settle(connection: Connection, holder: str, settlements: Sequence[Settlement]) -> list[Backlog]:
    """Record scores and release the rest. What is no longer `holder`'s is dropped."""
    locked = lock_groups(connection, [lease.group_id for lease, _ in settlements])
    ours = work.c.holder == holder
    scored = {lease.id: rows for lease, rows in settlements if isinstance(rows, list)}
    for page in pages(scored):
        held = connection.scalars(delete(work).where(work.c.id.in_(page), ours).returning(work.c.id)).all()
        if rows := [row for work_id in held for row in scored[work_id]]:
            connection.execute(insert(scores), rows)
    for release, ids in _releases(settlements).items():
        for page in pages(ids):
            connection.execute(
                update(work)
                .where(work.c.id.in_(page), ours)
                .values(
                    holder=None,
                    due_at=now() + release.after_seconds,
                    postponements=work.c.postponements + int(release.postponed),
                )
            )
    return advance(connection, locked) if scored else []


def _releases(settlements: Sequence[Settlement]) -> Mapping[Release, list[int]]:
    releases: dict[Release, list[int]] = {}
    for lease, release in settlements:
        if isinstance(release, Release):
            releases.setdefault(release, []).append(lease.id)
    return releases
