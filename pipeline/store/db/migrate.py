"""Keeping the database's schema and this code in step."""

import fcntl
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from sqlalchemy import Connection, exists, func, inspect, select

from rewardline._pipeline.common.errors import RewardlineError
from rewardline._pipeline.common.processes import without_garbage_collection
from rewardline._pipeline.common.settings import Settings
from rewardline._pipeline.store.db.connection import (
    COMMAND_SILENCE_SECONDS,
    SILENCE_SECONDS,
    Database,
    allow_idle,
)
from rewardline._pipeline.store.db.deadlines import patience
from rewardline._pipeline.store.db.dialects import now
from rewardline._pipeline.store.db.tables import workers

# Stated here so that an up-to-date database opens without loading Alembic.
REVISION = "0006"
VERSION_TABLE = "rewardline_version"
SILENT_WORKER_SECONDS = 3
STOPPING_WORKER_SECONDS = 9


class SchemaTooNew(RewardlineError):
    """A later release has migrated the database."""


def open_store(url: str, silence_seconds: float = SILENCE_SECONDS) -> Database:
    """SQLite migrates itself. PostgreSQL is shared, so its upgrade is left to its operator."""
    database = Database(url, silence_seconds)
    if database.file and not database.file.exists():
        migrate(database)
    found = revision(database)
    if found == REVISION:
        return database
    refuse_newer(database, found)
    if not database.file:
        state = f"is at schema {found}" if found else "has no rewardline tables yet"
        raise RewardlineError(f"database {database} {state}; run `rewardline migrate`")
    if found and _has_live_workers(database) and revision(database) != REVISION:
        raise RewardlineError(
            f"database {database} is at schema {found}, and workers of an older rewardline are using it; "
            "an upgrade would stop them, so end that job first, or use its version"
        )
    migrate(database)
    return database


def _has_live_workers(database: Database) -> bool:
    """Those that were just killed, or are stopping, are waited out."""
    beating = select(exists().where(workers.c.seen_at > now() - SILENT_WORKER_SECONDS))
    give_up_at = time.monotonic() + STOPPING_WORKER_SECONDS
    while time.monotonic() < give_up_at:
        with database.read() as connection:
            if not connection.scalar(beating):
                return False
        time.sleep(0.1)
    return True


def existing_store() -> Database:
    """For what only reads or amends, and so must not make a store in the wrong folder."""
    url = Settings.from_environment().database_url
    if (file := Database(url).file) and not file.exists():
        raise RewardlineError(f"there is no store at {file}; is this the right folder, or REWARDLINE_HOME?")
    return open_store(url, COMMAND_SILENCE_SECONDS)


def revision(database: Database) -> str | None:
    with database.read() as connection:
        if not inspect(connection).has_table(VERSION_TABLE):
            return None
        return stated_revision(connection)


def stated_revision(connection: Connection) -> str | None:
    found: str | None = connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar()
    return found


def migrate(database: Database, to: str = "head") -> None:
    with _alone(database) as connection:
        refuse_newer(database, found := revision(database))
        if found != REVISION:  # else another process has just done it, and Alembic need not be loaded
            _upgrade(connection, to)


def _upgrade(connection: Connection, to: str) -> None:
    with without_garbage_collection():
        from alembic import command
        from alembic.config import Config

    package = find_spec("rewardline_migrations")
    assert package and package.submodule_search_locations
    config = Config()
    config.set_main_option("script_location", package.submodule_search_locations[0].replace("%", "%%"))
    config.attributes["connection"] = connection
    command.upgrade(config, to)


def refuse_newer(database: Database, found: str | None) -> None:
    if found and found > REVISION:
        raise SchemaTooNew(
            f"database {database} is at schema {found}, newer than our {REVISION}; upgrade rewardline"
        )


@contextmanager
def _alone(database: Database) -> Iterator[Connection]:
    """A transaction that no other migration runs beside."""
    if not database.file:
        with patience(math.inf), database.write() as connection:
            allow_idle(connection, 0)
            connection.execute(select(func.pg_advisory_xact_lock(func.hashtext(VERSION_TABLE))))
            yield connection
        return
    try:
        database.file.parent.mkdir(parents=True, exist_ok=True)
        lock = database.file.with_name(f"{database.file.name}.lock").open("a")
    except OSError as error:
        raise RewardlineError(f"database {database}: {error.strerror}") from None
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with database.read() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL").close()  # it locks the file until then
        with database.write() as connection:
            yield connection
