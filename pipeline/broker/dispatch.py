"""The Celery app, and the tasks that tell workers of due work.

A task carries no work, only word of it, so a lost or repeated message costs nothing but time.
"""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import product
from typing import Any

from celery import Celery

from rewardline._pipeline.broker.redis_url import split_tls
from rewardline._pipeline.common.errors import ConfigError, RewardlineError, first_line
from rewardline._pipeline.common.outages import Outage
from rewardline._pipeline.common.worker_kinds import AGGREGATOR_QUEUE, chunk_size
from rewardline._pipeline.rollouts.types import Backlog


def task_name(queue: str) -> str:
    return "rewardline.aggregate" if queue == AGGREGATOR_QUEUE else f"rewardline.score.{queue}"


def is_embedded(broker_url: str) -> bool:
    return broker_url.startswith("sqlite:")


def celery_app(broker_url: str) -> Any:
    # Not the current app, and not `broker_url`: the host program may have a Celery of its own.
    app = Celery("rewardline", set_as_current=False, fixups=[])
    app.conf.update(
        broker_read_url=broker_url,
        broker_write_url=broker_url,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        task_ignore_result=True,
        worker_prefetch_multiplier=1,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
    )
    if is_embedded(broker_url):
        from rewardline._pipeline.broker.sqlite_transport import TRANSPORT

        app.conf.update(broker_transport=TRANSPORT, worker_enable_remote_control=False)
    elif broker_url.startswith(("redis://", "rediss://", "redis+socket://")):
        timeouts = {"socket_timeout": 10, "socket_connect_timeout": 3, "socket_keepalive": True}
        url, tls = split_tls(broker_url)
        app.conf.update(broker_read_url=url, broker_write_url=url, broker_use_ssl=tls or False)
        # Leases bring lost work back, so Redis need not track what it has delivered.
        app.conf.update(broker_transport_options=timeouts | {"ack_emulation": False})
    else:
        raise ConfigError("REWARDLINE_BROKER_URL: should be redis://HOST:PORT/DB, for Redis or Valkey")
    return app


def _is_cluster(client: Any) -> bool:
    from redis import ResponseError  # slow, and an embedded stack has no use for it

    with suppress(ResponseError):  # a server may forbid INFO
        return bool(client.info("cluster").get("cluster_enabled"))
    return False


class Dispatcher:
    """Sends tasks over one connection of its own, from any thread."""

    def __init__(
        self, broker_url: str, inboxes: Callable[[str], Iterable[str]] = lambda queue: [queue]
    ) -> None:
        """Workers of different setups cannot take each other's work, so each has an inbox of its own."""
        self.broker_url, self._inboxes = broker_url, inboxes
        self.app = celery_app(broker_url)
        self._lock = threading.Lock()
        self._producer: Any = None
        self._outage = Outage("the broker")

    def check(self) -> None:
        try:
            with self._lock:
                channel = self._connected().channel
                clustered = not is_embedded(self.broker_url) and _is_cluster(channel.client)
        except Exception as error:
            # A cluster has only database 0, and says so when another is chosen.
            if not (clustered := "cluster mode" in str(error)):
                raise RewardlineError(
                    f"REWARDLINE_BROKER_URL: cannot reach the broker: {first_line(error)}"
                ) from None
        if clustered:
            raise ConfigError(
                "REWARDLINE_BROKER_URL: is a Redis Cluster, which Celery cannot use; give a single server"
            )

    def send(self, backlog: Iterable[Backlog]) -> None:
        """Never fails: the work is safe in SQL, and workers find it there."""
        with self._lock:
            try:
                for due in backlog:
                    self._send(due)
                    self._outage.over()
            except Exception as error:
                self._lost(error)

    def is_empty(self, queue: str) -> bool:
        with self._lock:
            try:
                waiting = self._connected().channel._size(queue)
                self._outage.over()
                return not waiting
            except Exception as error:
                self._lost(error)
                return False

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _send(self, due: Backlog) -> None:
        size = chunk_size(due.queue)
        for start, inbox in product(range(0, due.count, size), self._inboxes(due.queue)):
            count = min(size, due.count - start)
            what = {"component": due.component, "rollouts": count} if due.component else {"groups": count}
            self.app.send_task(
                task_name(due.queue),
                kwargs={"run": due.run, "step": due.step, **what},
                queue=inbox,
                producer=self._connected(),
                ignore_result=True,
                retry=False,
            )

    def _connected(self) -> Any:
        if self._producer is None:
            connection = self.app.connection_for_write()
            connection.ensure_connection(max_retries=0)
            self._producer = self.app.amqp.Producer(connection.default_channel, auto_declare=False)
        return self._producer

    def _lost(self, error: Exception) -> None:
        self._outage.met(first_line(error))
        self._disconnect()

    def _disconnect(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            with suppress(Exception):
                producer.connection.release()
