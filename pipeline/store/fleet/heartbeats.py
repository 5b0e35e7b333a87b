"""Which workers are alive, by their own word."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, delete, exists, false, select, update

from rewardline._pipeline.common.json_values import sanitize_text
from rewardline._pipeline.common.worker_kinds import AGGREGATOR_QUEUE
from rewardline._pipeline.store.db.dialects import Record, now, upsert
from rewardline._pipeline.store.db.tables import MemberState, lanes, members, work, workers

GONE_AFTER_SECONDS = 10


def announce(
    connection: Connection, name: str, queue: str, trouble: str | None, meanings: dict[str, str] | None = None
) -> Any:
    """Returns what `reload` asks of it, if anything."""
    news = {"seen_at": now(), "trouble": trouble and sanitize_text(trouble)}
    hello = upsert(connection.dialect.name, workers).values(name=name, queue=queue, meanings=meanings, **news)
    return connection.scalar(
        hello.on_conflict_do_update(index_elements=["name"], set_=news).returning(workers.c.request)
    )


def shared_workers(connection: Connection) -> list[Record]:
    """The live ones that read a file of their own."""
    alive = workers.c.seen_at > now() - GONE_AFTER_SECONDS, workers.c.meanings.is_not(None)
    return list(connection.execute(select(workers).where(*alive).order_by(workers.c.name)))


def ask(connection: Connection, names: Collection[str], request: Any) -> None:
    connection.execute(update(workers).where(workers.c.name.in_(names)).values(request=request))


def answer(connection: Connection, name: str, found: Any) -> None:
    connection.execute(update(workers).where(workers.c.name == name).values(answer=found))


def leave(connection: Connection, name: str) -> None:
    connection.execute(delete(workers).where((workers.c.name == name) | (workers.c.seen_at < now() - 3600)))


def live_workers(connection: Connection) -> list[dict[str, Any]]:
    alive = select(workers.c.name.label("worker"), workers.c.queue, workers.c.trouble).order_by(
        workers.c.name
    )
    rows = connection.execute(alive.where(workers.c.seen_at > now() - GONE_AFTER_SECONDS))
    return [dict(row) for row in rows.mappings()]


def waiting_setups(connection: Connection, run: str) -> set[str | None]:
    has_work = exists().where(work.c.lane_id == lanes.c.id)
    return set(connection.scalars(select(lanes.c.setup).where(lanes.c.run == run, has_work)))


def waiting_queues(connection: Connection, run: str) -> set[str]:
    has_work = exists().where(work.c.lane_id == lanes.c.id, work.c.blocked == false())
    needed = set(connection.scalars(select(lanes.c.queue).where(lanes.c.run == run, has_work)))
    if connection.scalar(select(members.c.id).where(members.c.state == MemberState.READY).limit(1)):
        needed.add(AGGREGATOR_QUEUE)
    return needed
