"""Connections to PostgreSQL, direct or through a pooler such as PgBouncer."""

import math
import time
from typing import Any

import psycopg
from sqlalchemy import URL, Engine, create_engine, event
from sqlalchemy.exc import InvalidatePoolError

from rewardline._pipeline.common.json_values import to_json
from rewardline._pipeline.store.db.deadlines import deadline, longest_silence

PING_AFTER_SECONDS = 0.5
PING_SECONDS = 5
CONNECT_SECONDS = 10


class TimedConnection(psycopg.Connection[Any]):
    """psycopg has no read timeout, but all its waiting passes through `wait`."""

    silence_seconds = math.inf

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return super().wait(_while_heard(gen, self.silence_seconds), *arguments, **options)
        except TimeoutError as error:
            self.pgconn.finish()
            raise psycopg.OperationalError(str(error)) from None


def _while_heard(steps: Any, usual: float) -> Any:
    """psycopg sends in what the socket is ready for, and ten times a second that it is ready for nothing."""
    try:
        wanted, ready = next(steps), True
        while True:
            if ready:
                heard_at, limit = time.monotonic(), longest_silence(usual)
            elif time.monotonic() > heard_at + limit:
                raise TimeoutError(f"no answer for {limit:.0f} s")
            ready = yield wanted
            wanted = steps.send(ready)
    except StopIteration as end:
        return end.value


def postgresql_engine(url: URL, silence_seconds: float, settings: dict[str, str], **options: Any) -> Engine:
    # Without these, a call to a server whose machine has vanished hangs for a quarter of an hour.
    keepalive = {"keepalives_idle": 5, "keepalives_interval": 2, "keepalives_count": 3}
    defaults = {"client_encoding": "utf8", "tcp_user_timeout": 60_000, **keepalive}
    engine = create_engine(url, json_serializer=to_json, pool_timeout=None, **options)

    @event.listens_for(engine, "do_connect")
    def connect(_: Any, record: Any, arguments: Any, given: dict[str, Any]) -> TimedConnection:
        seconds = math.ceil(min(CONNECT_SECONDS, longest_silence(CONNECT_SECONDS)))
        connection = TimedConnection.connect(*arguments, **{"connect_timeout": seconds, **defaults, **given})
        connection.silence_seconds = silence_seconds
        # A pooler makes up the process id that it tells its clients. It lends a session for one
        # transaction, so nothing may be prepared in that session or set on it.
        pooled = connection.execute("SELECT pg_backend_pid()").fetchone() != (connection.info.backend_pid,)
        command = "SET LOCAL" if pooled else "SET"
        statement = "; ".join(f"{command} {name} = '{value}'" for name, value in settings.items())
        if pooled:
            connection.prepare_threshold, record.info["local_settings"] = None, statement
        else:
            connection.execute(statement)
        connection.commit()
        return connection

    @event.listens_for(engine, "checkout")
    def replace_if_stale(connection: Any, record: Any, _: Any) -> None:
        # The server may have restarted. SQLAlchemy's pre-ping would add a round trip to every use.
        idle = time.monotonic() - record.info.get("used_at", time.monotonic())
        record.info["used_at"] = time.monotonic()
        if idle > PING_AFTER_SECONDS:
            try:
                with deadline(PING_SECONDS):
                    engine.dialect.do_ping(connection)
            except Exception as error:
                raise InvalidatePoolError from error

    return engine
