"""Connections and transactions that behave alike on SQLite and PostgreSQL."""

import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DatabaseError, InterfaceError, OperationalError

from rewardline._pipeline.common.errors import ConfigError, RewardlineError, first_line
from rewardline._pipeline.common.json_values import to_json

# A process that freezes, or whose machine vanishes, must let go of its row locks within a lease.
IDLE_IN_TRANSACTION_SECONDS = 8
# How long a query may go unanswered: of a worker or client, and of a command that reads a whole run.
SILENCE_SECONDS = 15
COMMAND_SILENCE_SECONDS = 600
OLDEST_SQLITE = (3, 35)


class StoreUnavailable(RewardlineError):
    """The database does not answer, or cannot write."""


class Database:
    def __init__(self, url: str, silence_seconds: float = SILENCE_SECONDS) -> None:
        self.url = _parsed(url)
        self.file = Path(self.url.database or "") if self.url.get_backend_name() == "sqlite" else None
        if self.file:
            self._writer = self._reader = _sqlite_engine(self.url)
        else:
            self._writer, self._reader = _postgresql_engines(self.url, silence_seconds)
        # SQLite's own lock makes waiting threads sleep and poll; these let them queue.
        self._writing: AbstractContextManager[Any] = threading.Lock() if self.file else nullcontext()
        self._reading: AbstractContextManager[Any] = threading.Lock() if self.file else nullcontext()
        _open.add(self)

    def __str__(self) -> str:
        return str(self.file or self.url.set(query={}))

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self._reading, self._explained(), self._reader.connect() as connection:
            if settings := connection.info.get("local_settings"):  # behind a pooler
                connection.exec_driver_sql(f"BEGIN; {settings}")
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        with self._writing, self._explained(), self._writer.begin() as connection:
            if self.file:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            elif settings := connection.info.get("local_settings"):
                connection.exec_driver_sql(settings)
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
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise ConfigError(
            f"this Python has SQLite {sqlite3.sqlite_version}, and the store needs 3.35; "
            "use a newer Python, or PostgreSQL"
        )
    engine = create_engine(
        url, json_serializer=to_json, connect_args={"timeout": 120, "isolation_level": None}
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA foreign_keys = ON")

    return engine


def _postgresql_engines(url: URL, silence_seconds: float) -> tuple[Engine, Engine]:
    """For writing, and for reading."""
    try:
        from rewardline._pipeline.store.db.postgresql import postgresql_engine
    except ImportError:
        raise ConfigError("REWARDLINE_DATABASE_URL: PostgreSQL needs rewardline's `postgres` extra") from None
    # The queue tables go from empty to full in a moment, and a plan made before would scan them whole.
    planning = {"enable_seqscan": "off", "jit": "off"}
    writing = {
        "idle_in_transaction_session_timeout": f"{IDLE_IN_TRANSACTION_SECONDS}s",
        # A bitmap scan would sort the whole backlog for each claim, and visit dead rows again and again.
        "enable_bitmapscan": "off",
    }
    return (
        postgresql_engine(url, silence_seconds, planning | writing),
        postgresql_engine(url, silence_seconds, planning, isolation_level="AUTOCOMMIT"),
    )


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
