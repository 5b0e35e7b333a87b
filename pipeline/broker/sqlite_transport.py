"""kombu's SQLAlchemy transport on a throwaway SQLite file, made quick enough to poll."""

from pathlib import Path
from queue import Empty
from typing import Any

from kombu import Connection
from kombu.transport import sqlalchemy as transport
from sqlalchemy import URL, Engine, NullPool, create_engine, event, text

TRANSPORT = f"{__name__}:SqliteTransport"

_WAITING = text(
    "SELECT count(*) FROM kombu_message JOIN kombu_queue ON kombu_queue.id = queue_id "
    "WHERE visible AND name = :queue"
)


class Channel(transport.Channel):  # type: ignore[misc]
    def _engine_from_config(self) -> Engine:
        # No pool: a connection must outlive neither a fork nor the file.
        engine = create_engine(
            self.connection.client.hostname, poolclass=NullPool, connect_args={"timeout": 30}
        )
        event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous = OFF"))
        return engine

    def _size(self, queue: str) -> int:
        with self._open()[0].connect() as connection:
            return int(connection.scalar(_WAITING, {"queue": queue}))

    def _new_queue(self, queue: str, **_: Any) -> None:
        self._get_or_create(queue)
        self.session.close()

    def _get(self, queue: str) -> Any:
        # kombu takes the write lock for every poll, and keeps delivered rows for ever.
        if not self._size(queue):
            raise Empty
        message = super()._get(queue)
        self.session.execute(text("DELETE FROM kombu_message WHERE NOT visible"))
        self.session.commit()
        self.session.close()
        return message


class SqliteTransport(transport.Transport):  # type: ignore[misc]
    Channel = Channel
    polling_interval = 0.02

    def drain_events(self, connection: Any, timeout: float | None = None) -> None:
        # Celery asks for 2 s, and looks for a request to stop only between calls.
        super().drain_events(connection, min(timeout or 0.1, 0.1))


def create_broker(file: Path, queues: list[str]) -> str:
    """Start from an empty file, before any worker can race to make its tables. Returns its URL."""
    for stale in file.parent.glob(f"{file.name}*"):
        stale.unlink()
    url = URL.create("sqlite", database=str(file)).render_as_string()
    with Connection(url, transport=TRANSPORT) as connection:
        channel = connection.default_channel
        transport.metadata.create_all(channel._open()[0])
        for queue in queues:
            channel.queue_declare(queue)
    return url
