"""Connections and transactions that behave alike on SQLite and PostgreSQL."""

import os
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DatabaseError, DisconnectionError, InterfaceError, OperationalError

from pipeline.errors import ConfigError, RewardlineError, first_line
from pipeline.plain import to_json

PING_AFTER_SECONDS = 0.5
# A process that freezes, or whose machine vanishes, must let go of its row locks within a lease.
IDLE_IN_TRANSACTION_SECONDS = 8


class StoreUnavailable(RewardlineError):
    """The database does not answer, or cannot write."""


class Database:
    def __init__(self, url: str) -> None:
        self.url = _parsed(url)
        self.file = Path(self.url.database or "") if self.url.get_backend_name() == "sqlite" else None
        self._writer = _sqlite_engine(self.url) if self.file else _postgresql_engine(self.url)
        self._reader = (
            self._writer if self.file else _postgresql_engine(self.url, isolation_level="AUTOCOMMIT")
        )
        # SQLite's own lock makes waiting threads sleep and poll; these let them queue.
        self._writing: AbstractContextManager[Any] = threading.Lock() if self.file else nullcontext()
        self._reading: AbstractContextManager[Any] = threading.Lock() if self.file else nullcontext()
        _open.add(self)

    def __str__(self) -> str:
        return str(self.file or self.url.set(query={}))

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self._reading, self._explained(), self._reader.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        with self._writing, self._explained(), self._writer.begin() as connection:
            if self.file:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def close(self) -> None:
        self._writer.dispose()
        self._reader.dispose()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except DatabaseError as error:
            # The bare class is SQLite's word for a damaged file; other subclasses are our own bugs.
            if type(error) not in (OperationalError, DatabaseError) and not error.connection_invalidated:
                raise
            raise StoreUnavailable(f"database {self}: {first_line(error.orig or error)}") from None
        except InterfaceError as error:
            raise StoreUnavailable(f"database {self}: {first_line(error.orig or error)}") from None


def allow_idle(connection: Connection, seconds: float) -> None:
    """Let this transaction pause for longer between statements; 0 lifts the limit."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(f"SET LOCAL idle_in_transaction_session_timeout = '{seconds:.0f}s'")


def _parsed(text: str) -> URL:
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        url = URL.create("unknown")
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url.set(drivername="sqlite")
    raise ConfigError("REWARDLINE_DATABASE_URL: should be sqlite:///FILE or postgresql://USER@HOST/DATABASE")


def _sqlite_engine(url: URL) -> Engine:
    engine = create_engine(
        url, json_serializer=to_json, connect_args={"timeout": 120, "isolation_level": None}
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA foreign_keys = ON")

    return engine


def _postgresql_engine(url: URL, **options: Any) -> Engine:
    # Without these, a call to a server whose machine has vanished hangs for a quarter of an hour.
    patience = {"connect_timeout": 10, "keepalives_idle": 5, "keepalives_interval": 2, "keepalives_count": 3}
    arguments = {"client_encoding": "utf8", "tcp_user_timeout": 60_000, **patience}
    arguments = {key: value for key, value in arguments.items() if key not in url.query}
    try:
        engine = create_engine(
            url, json_serializer=to_json, pool_timeout=None, connect_args=arguments, **options
        )
    except ImportError:
        raise ConfigError("REWARDLINE_DATABASE_URL: PostgreSQL needs rewardline's `postgres` extra") from None

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        # The queue tables go from empty to full in a moment, and a plan made before would scan them whole.
        connection.execute("SET enable_seqscan = off; SET jit = off")
        connection.execute(f"SET idle_in_transaction_session_timeout = '{IDLE_IN_TRANSACTION_SECONDS}s'")
        connection.commit()

    @event.listens_for(engine, "checkout")
    def replace_if_stale(connection: Any, record: Any, _: Any) -> None:
        # The server may have restarted. SQLAlchemy's pre-ping would add a round trip to every use.
        idle = time.monotonic() - record.info.get("used_at", time.monotonic())
        record.info["used_at"] = time.monotonic()
        if idle > PING_AFTER_SECONDS:
            try:
                engine.dialect.do_ping(connection)
            except Exception as error:
                raise DisconnectionError from error

    return engine


_open: weakref.WeakSet[Database] = weakref.WeakSet()
_forking = threading.Lock()
_held_over_fork: list[AbstractContextManager[Any]] = []


def _before_fork() -> None:
    # A child that inherits an open SQLite connection believes that it holds its parent's file locks.
    _forking.acquire()
    for database in list(_open):
        if database.file:
            for lock in (database._writing, database._reading):
                lock.__enter__()
                _held_over_fork.append(lock)
            database.close()


def _after_fork() -> None:
    while _held_over_fork:
        _held_over_fork.pop().__exit__(None, None, None)
    _forking.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
