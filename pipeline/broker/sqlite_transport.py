"""A kombu transport on a throwaway SQLite file. A named pipe for each queue wakes its consumer."""

import os
import selectors
import sqlite3
import zlib
from contextlib import closing, suppress
from pathlib import Path
from queue import Empty
from typing import Any

from kombu.transport import virtual
from kombu.utils import json
from sqlalchemy import URL, make_url

TRANSPORT = f"{__name__}:SqliteTransport"
# Nothing rings when Celery is asked to stop, or when a full worker has room again.
IDLE_SECONDS, FULL_SECONDS = 0.1, 0.005

_TAKE = "DELETE FROM messages WHERE id = (SELECT min(id) FROM messages WHERE queue = ?) RETURNING body"


def _execute(file: str, statement: str, *values: str) -> list[Any]:
    # A connection must outlive neither a fork nor the file.
    with closing(sqlite3.connect(file, timeout=30, isolation_level=None)) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        return connection.execute(statement, values).fetchall()


class Channel(virtual.Channel):  # type: ignore[misc]
    def _put(self, queue: str, message: Any, **_: Any) -> None:
        self._execute("INSERT INTO messages (queue, body) VALUES (?, ?)", queue, json.dumps(message))
        self.connection.ring(queue)

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        self.connection.listen(queue)
        # Looking takes no write lock, and taking does.
        if not (self._size(queue) and (taken := self._execute(_TAKE, queue))):
            raise Empty
        return json.loads(taken[0][0])

    def _size(self, queue: str) -> int:
        return int(self._execute("SELECT count(*) FROM messages WHERE queue = ?", queue)[0][0])

    def _purge(self, queue: str) -> int:
        return len(self._execute("DELETE FROM messages WHERE queue = ? RETURNING id", queue))

    def _execute(self, statement: str, *values: str) -> list[Any]:
        return _execute(self.connection.file, statement, *values)


class SqliteTransport(virtual.Transport):  # type: ignore[misc]
    Channel = Channel
    can_parse_url = True
    driver_type, driver_name = "sql", "sqlite3"
    connection_errors = (sqlite3.OperationalError,)

    def __init__(self, client: Any, **options: Any) -> None:
        super().__init__(client, **options)
        self.file = str(make_url(client.hostname).database)
        self._bells: dict[str, int] = {}
        self._selector = selectors.PollSelector()
        self._has_room = False

    def ring(self, queue: str) -> None:
        # It fails if nobody listens or the pipe is full, and then nobody needs waking.
        with suppress(OSError):
            bell = os.open(self._bell_of(queue), os.O_WRONLY | os.O_NONBLOCK)
            try:
                os.write(bell, b".")
            finally:
                os.close(bell)

    def listen(self, queue: str) -> None:
        self._has_room = True  # or kombu would not ask for a task
        if queue not in self._bells:
            with suppress(FileExistsError):
                os.mkfifo(self._bell_of(queue), 0o600)
            # For writing too, or the pipe would read as ended between two senders.
            self._bells[queue] = os.open(self._bell_of(queue), os.O_RDWR | os.O_NONBLOCK)
            self._selector.register(self._bells[queue], selectors.EVENT_READ)

    def drain_events(self, connection: Any, timeout: float | None = None) -> None:
        self._has_room = False
        try:
            self.cycle.get(self._deliver)
        except Empty:
            for rung, _ in self._selector.select(IDLE_SECONDS if self._has_room else FULL_SECONDS):
                with suppress(BlockingIOError):  # another consumer was first
                    os.read(rung.fd, 2**16)
            raise TimeoutError from None  # Celery calls again at once

    def close_connection(self, connection: Any) -> None:
        super().close_connection(connection)
        while self._bells:
            os.close(self._selector.unregister(self._bells.popitem()[1]).fd)

    def _bell_of(self, queue: str) -> str:
        return f"{self.file}.{zlib.crc32(queue.encode()):08x}"


def create_broker(file: Path) -> str:
    """Start from an empty file, before any worker looks for its table. Returns its URL."""
    for stale in file.parent.glob(f"{file.name}*"):
        stale.unlink()
    _execute(str(file), "CREATE TABLE messages (id INTEGER PRIMARY KEY, queue TEXT, body TEXT)")
    return URL.create("sqlite", database=str(file)).render_as_string()
