"""One process's connections to the store and the broker."""

import logging
import threading
import time
from contextlib import suppress
from functools import partial

from sqlalchemy import Connection

from rewardline._pipeline.broker.dispatch import Dispatcher
from rewardline._pipeline.client.backlog import BacklogLimit
from rewardline._pipeline.client.notices import ChangeNotices
from rewardline._pipeline.common.errors import ConfigError
from rewardline._pipeline.common.settings import Settings
from rewardline._pipeline.common.worker_kinds import JUDGE_QUEUE, RULES_QUEUE, gpu_queue
from rewardline._pipeline.config.file import Config
from rewardline._pipeline.embedded.membership import Membership
from rewardline._pipeline.rollouts.function_sources import INLINE
from rewardline._pipeline.rollouts.types import Backlog
from rewardline._pipeline.store.db.migrate import open_store
from rewardline._pipeline.store.fleet.gpus import is_lent
from rewardline._pipeline.store.fleet.heartbeats import (
    live_workers,
    shared_workers,
    waiting_queues,
    waiting_setups,
)
from rewardline._pipeline.store.queue.submit import pending_in_run
from rewardline._pipeline.store.rows.runs import fingerprints_of, register_run, set_fingerprints

log = logging.getLogger("rewardline")

LOOK_EVERY_SECONDS = 1
WARN_AFTER_SECONDS = 3
WARN_EVERY_SECONDS = 60


class Session:
    def __init__(self, config: Config, settings: Settings, client: str | None = None) -> None:
        """`client` is shared by a client's copies in other processes."""
        if settings.broker_url:
            _refuse_inline_functions(config)
        self._membership = None if settings.broker_url else Membership(config, settings, client=client)
        try:
            if self._membership:
                with suppress(ConfigError):  # the next `join` says it again
                    self._membership.join()  # its supervisor starts while the store is opened
            self.database = open_store(settings.database_url)
            self._dispatcher = self._new_dispatcher(settings.broker_url or "")
        except BaseException:
            if self._membership:
                self._membership.leave()
            raise
        self._budget, self._models = config.sections.budget, config.sections.models
        self._changes = ChangeNotices()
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

    def _new_dispatcher(self, broker_url: str) -> Dispatcher:
        if self._membership:
            return Dispatcher(
                self._membership.join_when_ready().broker_url, self._membership.home.roster.inboxes
            )
        dispatcher = Dispatcher(broker_url)
        dispatcher.check()
        return dispatcher

    @property
    def setup(self) -> str | None:
        """Which binds new groups to this client's own workers. `reload` changes it."""
        if not self._membership:
            return None
        enrolment = self._membership.enrolment
        self._changes.note([enrolment.meanings])
        return enrolment.setup

    def register_run(self, run: str) -> None:
        """Once, with the first work: a client that only reads must not change its run's budget."""
        if run not in self._registered:
            meanings = self._membership.enrolment.meanings if self._membership else None
            with self.database.write() as connection:
                register_run(connection, run, self._budget, meanings)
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
            self._dispatcher = Dispatcher(url, self._membership.home.roster.inboxes)

    def _warn_of_stalls(self, run: str) -> None:
        with self.database.read() as connection:
            queues = waiting_queues(connection, run)
            warnings = self._stall_reasons(connection, queues)
            if not self._membership:
                self._changes.note([each.meanings for each in shared_workers(connection)])
        if self._membership:
            self._changes.note([self._membership.enrolment.meanings])
            if RULES_QUEUE in queues:  # a stored rubric may have rules, though ours have none
                self._membership.add_worker(RULES_QUEUE)
            warnings |= self._take_over_leftovers(self._membership, run)
        now = time.monotonic()
        self._next_warning = {key: self._next_warning.get(key, now + WARN_AFTER_SECONDS) for key in warnings}
        for key in sorted(key for key, due in self._next_warning.items() if due <= now):
            self._next_warning[key] = now + WARN_EVERY_SECONDS
            log.warning("%s", warnings[key])

    def _take_over_leftovers(self, membership: Membership, run: str) -> dict[str, str]:
        """Work whose client is gone goes on under an edited function, but waits for one that is another."""
        with self.database.read() as connection:
            if all(map(membership.home.roster.staffing, waiting_setups(connection, run))):
                return {}
            meant, ours = fingerprints_of(connection, run), membership.enrolment.meanings
        differing = [name for name in meant if meant[name] != ours.get(name)]
        if other := [name for name in differing if not name.startswith("versions.")]:
            return {
                run: f"run {run} was submitted with another {other[0]}; what needs it waits for that file"
            }
        if differing:
            with self.database.write() as connection:
                set_fingerprints(connection, run, ours)
            edited = differing[0].partition(".")[2]
            log.warning(
                "the function %s was edited; its new code scores what is left of run %s",
                edited,
                run,
            )
        return {}

    def _stall_reasons(self, connection: Connection, queues: set[str]) -> dict[str, str]:
        workers = live_workers(connection)
        if JUDGE_QUEUE in queues:
            queues = queues | {
                gpu_queue(name) for name, model in self._models.items() if model.task == "generate"
            }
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


def _refuse_inline_functions(config: Config) -> None:
    for name, target in config.sections.functions.items():
        if target.startswith(INLINE):
            raise config.error(
                ["functions", name],
                "shared workers run only the functions of their own file, and REWARDLINE_BROKER_URL is set; "
                "put it in a file that they read, or unset that variable",
            )
