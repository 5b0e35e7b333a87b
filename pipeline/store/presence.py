"""Which workers are alive, by their own word."""

from sqlalchemy import Connection, delete, exists, false, select

from pipeline.store.sql import now, upsert
from pipeline.store.tables import lanes, members, work, workers
from pipeline.vocabulary import AGGREGATOR_QUEUE

GONE_AFTER_SECONDS = 10


def announce(connection: Connection, name: str, queue: str) -> None:
    hello = upsert(connection.dialect.name, workers).values(name=name, queue=queue, seen_at=now())
    connection.execute(hello.on_conflict_do_update(index_elements=["name"], set_={"seen_at": now()}))


def leave(connection: Connection, name: str) -> None:
    connection.execute(delete(workers).where((workers.c.name == name) | (workers.c.seen_at < now() - 3600)))


def live_workers(connection: Connection) -> dict[str, str]:
    """Each live worker's queue, by its name."""
    alive = select(workers.c.name, workers.c.queue).where(workers.c.seen_at > now() - GONE_AFTER_SECONDS)
    return {row.name: row.queue for row in connection.execute(alive.order_by(workers.c.name))}


def unserved_queues(connection: Connection, run: str) -> set[str]:
    """The queues on which this run has work and no worker listens."""
    has_work = exists().where(work.c.lane_id == lanes.c.id, work.c.blocked == false())
    needed = set(connection.scalars(select(lanes.c.queue).where(lanes.c.run == run, has_work)))
    if connection.scalar(select(members.c.id).where(members.c.state == "ready").limit(1)):
        needed.add(AGGREGATOR_QUEUE)
    return needed - set(live_workers(connection).values())
