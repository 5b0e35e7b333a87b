"""Connections and transactions that behave alike on SQLite and PostgreSQL."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Double, Engine, Row, Table, create_engine, event, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DatabaseError, InterfaceError, OperationalError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from pipeline.errors import ConfigError, RewardlineError, first_line
from pipeline.plain import to_json

Record = Row[*tuple[Any, ...]]


class StoreUnavailable(RewardlineError):
    """The database does not answer, or cannot write."""


class now(FunctionElement[float]):
    """The database's clock, so that hosts need not agree on the time."""

    type = Double()
    inherit_cache = True


@compiles(now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(now, "postgresql")
def _postgresql_now(*_: Any, **__: Any) -> str:
    return "date_part('epoch', statement_timestamp())"


def upsert(connection: Connection, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that takes ON CONFLICT."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


class Database:
    def __init__(self, url: str) -> None:
        self.url = _parsed(url)
        self.file = Path(self.url.database or "") if self.url.get_backend_name() == "sqlite" else None
        self.engine = _sqlite_engine(self.url) if self.file else _postgresql_engine(self.url)
        self._reader = self.engine.execution_options(isolation_level="AUTOCOMMIT")
        # SQLite's own lock makes waiting threads sleep and poll; these let them queue.
        self._writing: AbstractContextManager[Any] = threading.Lock() if self.file else nullcontext()
        self._reading: AbstractContextManager[Any] = threading.Lock() if self.file else nullcontext()
        _open.add(self)

    def __str__(self) -> str:
        return str(self.file or self.url.set(query={}))

    @contextmanager
    def read(self) -> Iterator[Connection]:
        engine = self.engine if self.file else self._reader
        with self._reading, self._explained(), engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        with self._writing, self._explained(), self.engine.begin() as connection:
            if self.file:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def close(self) -> None:
        self.engine.dispose()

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


def _postgresql_engine(url: URL) -> Engine:
    # A plan prepared while the queue tables are empty scans them whole once they are full.
    arguments = {"prepare_threshold": None, "client_encoding": "utf8", "connect_timeout": 10}
    try:
        return create_engine(
            url, json_serializer=to_json, pool_pre_ping=True, pool_timeout=None, connect_args=arguments
        )
    except ImportError:
        raise ConfigError("REWARDLINE_DATABASE_URL: PostgreSQL needs rewardline's `postgres` extra") from None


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
