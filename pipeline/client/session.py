"""One process's connections to the store and the broker."""

import logging
import threading
import time

from pipeline.config.schema import Config
from pipeline.dispatch import Dispatcher
from pipeline.settings import Settings
from pipeline.stack.membership import Membership
from pipeline.store.presence import unserved_queues
from pipeline.store.schema import open_store
from pipeline.vocabulary import Backlog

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
        self._looking = threading.Lock()
        self._closed = False
        self._next_look = time.monotonic() + LOOK_EVERY_SECONDS
        self._next_warning: dict[str, float] = {}

    def send(self, backlog: list[Backlog]) -> None:
        self._dispatcher.send(backlog)

    def look_after(self, run: str) -> None:
        """While a run waits: bring back a stack that died, and say so if no worker answers."""
        if time.monotonic() < self._next_look or not self._looking.acquire(blocking=False):
            return
        try:
            self._next_look = time.monotonic() + LOOK_EVERY_SECONDS
            if not self._closed:
                self._rejoin()
                self._warn_of_absent_workers(run)
        finally:
            self._looking.release()

    def close(self) -> None:
        with self._looking:
            self._closed = True
            self._dispatcher.close()
            if self._membership:
                self._membership.leave()
            self.database.close()

    def _rejoin(self) -> None:
        if self._membership and (url := self._membership.join().broker_url) != self._dispatcher.broker_url:
            self._dispatcher.close()
            self._dispatcher = Dispatcher(url)

    def _warn_of_absent_workers(self, run: str) -> None:
        with self.database.read() as connection:
            unserved = unserved_queues(connection, run)
        now = time.monotonic()
        self._next_warning = {
            queue: self._next_warning.get(queue, now + WARN_AFTER_SECONDS) for queue in unserved
        }
        for queue in sorted(queue for queue, due in self._next_warning.items() if due <= now):
            self._next_warning[queue] = now + WARN_EVERY_SECONDS
            start = f"start one with `rewardline worker --kind {queue.replace('.', ' --model ')}`"
            advice = f"see {self._membership.home.logs}" if self._membership else start
            log.warning("no worker answers on the queue %s, so its work waits; %s", queue, advice)
