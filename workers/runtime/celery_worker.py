"""A Celery worker for one queue, with the timer that makes up for whatever the broker loses."""

import logging
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from celery import bootsteps, signals
from celery.exceptions import CPendingDeprecationWarning, SecurityWarning
from sqlalchemy import Connection

from rewardline._pipeline.broker.dispatch import Dispatcher, task_name
from rewardline._pipeline.common import counters
from rewardline._pipeline.common.outages import Outage
from rewardline._pipeline.common.processes import collect_garbage_rarely
from rewardline._pipeline.embedded.roster import RETIRE
from rewardline._pipeline.rollouts.types import Backlog
from rewardline._pipeline.store.db.connection import Database, StoreUnavailable
from rewardline._pipeline.store.db.deadlines import deadline
from rewardline._pipeline.store.db.migrate import SchemaTooNew, refuse_newer, stated_revision
from rewardline._pipeline.store.fleet import heartbeats
from rewardline._pipeline.store.fleet.counters import add_to_counters
from rewardline._workers.runtime.interface import Postponed, WorkerBroken
from rewardline._workers.runtime.reloader import Reloader

log = logging.getLogger("rewardline")

DRAIN_SECONDS = 25
RECONCILE_SECONDS = 1
MOST_TASKS_WAITING = 2


@dataclass(frozen=True)
class TaskReport:
    result: dict[str, Any]
    postponed: Postponed | None = None


class TaskHandler(Protocol):
    """What a kind of worker does with its tasks."""

    threads: int

    def run_task(self, on_started: Callable[[], None]) -> TaskReport:
        """Do one chunk of whatever is due. Calls `on_started` when it no longer waits for room."""

    def backlog(self, connection: Connection) -> list[Backlog]: ...

    def heartbeat(self, connection: Connection) -> list[Backlog]:
        """Its duty every second, such as renewing leases."""

    def trouble(self) -> str | None:
        """Why work has lately been postponed, for clients and `status` to tell."""

    def drain(self, seconds: float) -> None:
        """Take nothing new, and hand back what is unfinished after this long."""

    def close(self) -> None: ...


class NoEndpoint(Exception):
    """The reason that Flower shows for a retry."""


class CeleryWorker:
    def __init__(
        self,
        name: str,
        queue: str,
        inbox: str,
        role: TaskHandler,
        database: Database,
        dispatcher: Dispatcher,
        reloader: Reloader | None,
    ) -> None:
        self._inbox, self._reloader = inbox, reloader
        self._name, self._queue, self._handler = name, queue, role
        self._database, self._dispatcher = database, dispatcher
        self._waiting: set[str] = set()
        self._wake_consumer: Callable[[], None] = lambda: None
        self._stopped = threading.Event()
        self._outage = Outage("the store")
        self._refusal: Exception | None = None
        self._saving_counters = threading.Lock()
        self._heartbeat_file = os.environ.get("REWARDLINE_HEARTBEAT_FILE")

    def run(self, drain_seconds: float, events: bool, on_ready: Callable[[], None]) -> None:
        """Until SIGTERM or Ctrl-C, or until the database is upgraded past this code."""
        app = self._dispatcher.app

        def task(self_: Any, **_: Any) -> dict[str, Any]:
            return self._run_task(self_)

        app.task(task, name=task_name(self._queue), bind=True, max_retries=None)
        app.steps["consumer"].add(self._intake_step())
        timer = threading.Thread(target=self._reconcile_until_stopped, name="reconcile", daemon=True)

        def ready(**_: Any) -> None:
            collect_garbage_rarely()
            timer.start()
            log.info("%s is ready", self._name)
            on_ready()

        asked_to_stop = threading.Event()

        def shutting_down(**_: Any) -> None:
            asked_to_stop.set()
            self._handler.drain(0 if self._refusal else drain_seconds)
            if self._reloader:
                self._reloader.stopping()

        def retire(*_: Any) -> None:
            nonlocal drain_seconds
            drain_seconds = DRAIN_SECONDS
            os.kill(os.getpid(), signal.SIGTERM)

        signal.signal(RETIRE, retire)

        signals.setup_logging.connect(lambda **_: None, weak=False)  # keeps Celery's hands off ours
        signals.worker_ready.connect(ready, weak=False)
        signals.worker_shutting_down.connect(shutting_down, weak=False)
        # Celery warns root of pickled messages; ours are JSON.
        warnings.simplefilter("ignore", SecurityWarning)
        # It also warns of late acknowledgement, which we do not use, whenever the broker is lost.
        warnings.simplefilter("ignore", CPendingDeprecationWarning)
        app.set_default()
        worker = app.Worker(
            hostname=self._name,
            queues=[self._inbox],
            pool_cls="threads",
            concurrency=self._handler.threads,
            without_gossip=True,
            without_mingle=True,
            task_events=events,  # otherwise Flower turns them on when it finds the worker
            quiet=True,
        )
        worker.start()
        self._handler.close()
        self._stopped.set()
        if self._refusal:
            raise self._refusal
        if worker.exitcode and not asked_to_stop.is_set():  # Celery has logged the cause, and returned
            raise WorkerBroken("Celery's consumer ended with an error")
        with suppress(StoreUnavailable), deadline(0):
            self._save_counters()
            with self._database.write() as connection:
                heartbeats.leave(connection, self._name)

    def _run_task(self, task: Any) -> dict[str, Any]:
        def started() -> None:
            intake_was_shut = len(self._waiting) >= MOST_TASKS_WAITING
            self._waiting.discard(task.request.id)
            if intake_was_shut:
                self._wake_consumer()

        self._waiting.add(task.request.id)
        try:
            report = self._handler.run_task(started)
        except StoreUnavailable as error:
            self._outage.met(error)
            return {"error": str(error)}
        except WorkerBroken as error:
            self._give_up(error)
            raise
        finally:
            started()
        log.debug("a task is done: %s", report.result, extra={"task": report.result})
        if report.postponed:
            raise task.retry(exc=NoEndpoint(report.postponed.reason), countdown=report.postponed.seconds)
        if "run" not in report.result and (trouble := self._handler.trouble()):
            return report.result | {"trouble": trouble}  # work waits, though this task could take none
        return report.result

    def _give_up(self, cause: Exception) -> None:
        if not self._refusal:
            self._refusal = cause
            os.kill(os.getpid(), signal.SIGTERM)

    def _intake_step(self) -> Any:
        """While our tasks wait for room, more stay in the broker: as backlog, and for other workers."""
        service = self

        class Intake(bootsteps.StartStopStep):  # type: ignore[misc]
            requires = ("celery.worker.consumer.tasks:Tasks",)

            def start(self, consumer: Any) -> None:
                qos = consumer.task_consumer.channel.qos
                # The work is in SQL. With the broker away, kombu would dump its messages to a file.
                qos.restore_at_shutdown = False
                can_consume = qos.can_consume
                qos.can_consume = lambda: len(service._waiting) < MOST_TASKS_WAITING and can_consume()
                if consumer.hub:
                    service._wake_consumer = lambda: consumer.call_soon(lambda: None)

        return Intake

    def _reconcile_until_stopped(self) -> None:
        while not self._stopped.is_set():
            try:
                self._reconcile()
                self._outage.over()
            except SchemaTooNew as error:
                self._give_up(error)
                return
            except StoreUnavailable as error:
                self._outage.met(error)
            except Exception:
                log.exception("could not reconcile")
            time.sleep(RECONCILE_SECONDS)

    def _reconcile(self) -> None:
        with self._database.write() as connection:
            refuse_newer(self._database, stated_revision(connection))
            backlog = self._handler.heartbeat(connection)
            meanings = self._reloader.meanings if self._reloader else None
            request = heartbeats.announce(
                connection, self._name, self._queue, self._handler.trouble(), meanings
            )
        if request and self._reloader:
            self._reloader.heed(request)
        if not self._waiting and self._dispatcher.is_empty(self._inbox):
            with self._database.read() as connection:
                backlog += self._handler.backlog(connection)
        self._dispatcher.send(backlog)
        self._save_counters()
        if self._heartbeat_file:
            Path(self._heartbeat_file).touch()

    def _save_counters(self) -> None:
        with self._saving_counters:
            if amounts := counters.unsaved():
                with self._database.write() as connection:
                    add_to_counters(connection, amounts)
                counters.mark_saved(amounts)
