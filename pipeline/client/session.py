"""One process's connections to the store and the broker."""

import logging
import threading
import time
from functools import partial

from sqlalchemy import Connection

from rewardline._pipeline.broker.dispatch import Dispatcher
from rewardline._pipeline.client.backlog import BacklogLimit
from rewardline._pipeline.common.settings import Settings
from rewardline._pipeline.common.worker_kinds import JUDGE_QUEUE, gpu_queue
from rewardline._pipeline.config.file import Config
from rewardline._pipeline.embedded.membership import Membership
from rewardline._pipeline.rollouts.types import Backlog
from rewardline._pipeline.store.db.migrate import open_store
from rewardline._pipeline.store.fleet.gpus import is_lent
from rewardline._pipeline.store.fleet.heartbeats import live_workers, waiting_queues
from rewardline._pipeline.store.queue.submit import pending_in_run
from rewardline._pipeline.store.rows.runs import fingerprints_of, register_run

log = logging.getLogger("rewardline")

LOOK_EVERY_SECONDS = 1
WARN_AFTER_SECONDS = 3
WARN_EVERY_SECONDS = 60


class Session:
    def __init__(self, config: Config, settings: Settings) -> None:
        self.database = open_store(settings.database_url)
        self._membership = None if settings.broker_url else Membership(config, settings)
        self._dispatcher = Dispatcher(
            self._membership.join_when_ready().broker_url if self._membership else settings.broker_url or ""
        )
        if not self._membership:
            self._dispatcher.check()
        self._budget, self._models = config.sections.budget, config.sections.models
        self._fingerprints = config.resource_fingerprints(settings.home) if self._membership else None
        self.room = BacklogLimit(config.sections.max_backlog, self._count_pending)
        # Blocked work may wait for the very rollouts that would be held back.
        self.room_for_singles = BacklogLimit(
            config.sections.max_backlog, partial(self._count_pending, blocked_too=False)
        )
        self._registered: set[str] = set()
        self._looking = threading.Lock()
        self._closed = False
        self._next_look = time.monotonic() + LOOK_EVERY_SECONDS
        self._next_warning: dict[str, float] = {}

    def register_run(self, run: str) -> None:
        """Once, with the first work: a client that only reads must not change its run's budget."""
        if run not in self._registered:
            with self.database.write() as connection:
                register_run(connection, run, self._budget, self._fingerprints)
            self._registered.add(run)

    def send(self, backlog: list[Backlog]) -> None:
        self._dispatcher.send(backlog)

    def check_health(self, run: str) -> None:
        """While a run waits: bring back a stack that died, and say what holds the work up."""
        if time.monotonic() < self._next_look or not self._looking.acquire(blocking=False):
            return
        try:
            self._next_look = time.monotonic() + LOOK_EVERY_SECONDS
            if not self._closed:
                self._rejoin()
                self._warn_of_stalls(run)
        finally:
            self._looking.release()

    def close(self) -> None:
        with self._looking:
            self._closed = True
            self._dispatcher.close()
            if self._membership:
                self._membership.leave()
            self.database.close()

    def _count_pending(self, run: str, blocked_too: bool = True) -> int:
        with self.database.read() as connection:
            return pending_in_run(connection, run, self.room.max_backlog, blocked_too)

    def _rejoin(self) -> None:
        if self._membership and (url := self._membership.join().broker_url) != self._dispatcher.broker_url:
            self._dispatcher.close()
            self._dispatcher = Dispatcher(url)

    def _warn_of_stalls(self, run: str) -> None:
        with self.database.read() as connection:
            warnings, meant = self._stall_reasons(connection, run), fingerprints_of(connection, run)
        if other := [
            name for name in meant if self._fingerprints and meant[name] != self._fingerprints.get(name)
        ]:
            warnings[run] = (
                f"run {run} was submitted with another {other[0]}; what needs it waits for that file"
            )
        now = time.monotonic()
        self._next_warning = {key: self._next_warning.get(key, now + WARN_AFTER_SECONDS) for key in warnings}
        for key in sorted(key for key, due in self._next_warning.items() if due <= now):
            self._next_warning[key] = now + WARN_EVERY_SECONDS
            log.warning("%s", warnings[key])

    def _stall_reasons(self, connection: Connection, run: str) -> dict[str, str]:
        queues, workers = waiting_queues(connection, run), live_workers(connection)
        if JUDGE_QUEUE in queues:
            queues |= {gpu_queue(name) for name, model in self._models.items() if model.task == "generate"}
        found = {
            worker["queue"]: worker["trouble"]
            for worker in workers
            if worker["trouble"] and worker["queue"] in queues
        }
        for name, model in self._models.items():
            if model.colocated and gpu_queue(name) in queues and not is_lent(connection, name):
                found[name] = f"{name} is colocated, so its work waits for `with client.lend_gpu():`"
        for queue in queues - {worker["queue"] for worker in workers}:
            start = (
                f"start one with `rewardline worker --config FILE --kind {queue.replace('.', ' --model ')}`"
            )
            advice = f"see {self._membership.home.logs}" if self._membership else start
            found[queue] = f"no worker answers on the queue {queue}, so its work waits; {advice}"
        return found
