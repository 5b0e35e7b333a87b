"""Keeps the workers running that a home's clients need, for as long as it has a client.

It inherits the `supervisor` lock, and its standard input is the pipe of offers.
"""

import fcntl
import gc
import json
import logging
import os
import select
import signal
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import suppress
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import Any

from rewardline._pipeline.common.errors import ConfigError
from rewardline._pipeline.common.logs import configure_logging
from rewardline._pipeline.common.processes import without_garbage_collection
from rewardline._pipeline.common.worker_kinds import RULES_QUEUE
from rewardline._pipeline.embedded.home import READY, Enrolment, Home, release
from rewardline._pipeline.embedded.roster import StackPlace, Staffing, write_whole
from rewardline._pipeline.embedded.supervised import (
    FORKS,
    WORKERS,
    RuleTemplate,
    Supervised,
    SupervisedWorker,
    start_template,
)

log = logging.getLogger("rewardline")

TICK_SECONDS = 0.05
STARTING_TICK_SECONDS = 0.01
STOP_SECONDS = 5


class Supervisor:
    def __init__(self, home: Home) -> None:
        self._home, self._plan = home, home.read_plan()
        self._servers = [Supervised(home, each.name, each.command) for each in self._plan.services]
        self._workers: dict[str, SupervisedWorker] = {}
        self._retiring: list[SupervisedWorker] = []
        self._offers: dict[str, dict[str, Any]] = {}
        self._unread = b""
        self._templates: dict[str, RuleTemplate] = {}
        """By the id of the rules worker that each waits for."""

    def preload(self) -> None:
        """Import what workers need, while the first client's rules import theirs on another core."""
        self._read_offers()
        for client, offer in list(self._offers.items())[:1]:
            enrolment = self._home.enrolment(client)
            is_ours = offer["python"] == sys.executable and offer["environment"].items() <= os.environ.items()
            if enrolment and is_ours and (name := enrolment.workers.get(RULES_QUEUE)):
                rubrics = enrolment.snapshot["sections"]["rubrics"].values()
                types = {each["type"] for rubric in rubrics for each in rubric["components"].values()}
                self._templates[name] = start_template(types)
        if FORKS:
            with without_garbage_collection():
                import_module(f"{WORKERS}.runtime.preload")
            gc.freeze()

    def run(self) -> None:
        while not self._home.stop_request.exists():
            self._read_offers()
            if door := self._home.lock("door", fcntl.LOCK_EX | fcntl.LOCK_NB):
                try:
                    self._follow(self._home.live_enrolments())
                finally:
                    release(door)
            for each in [*self._servers, *(worker for worker in self._workers.values() if worker.was_ready)]:
                each.revive()
            self._retiring = [each for each in self._retiring if not each.has_retired()]
            starting = not all(each.was_ready for each in self._workers.values())
            select.select([0], [], [], STARTING_TICK_SECONDS if starting or not door else TICK_SECONDS)

    def stop(self) -> None:
        """Workers get a moment to store the verdicts that they have paid for. The rest hold nothing."""
        ready = [each.child.process for each in self._workers.values() if each.status() == READY]
        for worker in ready:
            worker.terminate()
        deadline = time.monotonic() + STOP_SECONDS
        for worker in ready + [each.child.process for each in self._retiring]:
            with suppress(subprocess.TimeoutExpired):
                worker.wait(max(0, deadline - time.monotonic()))
        for each in [*self._workers.values(), *self._retiring, *self._servers]:
            each.kill()
        for pattern in ("*.snapshot", "roster.json"):
            self._home.delete(pattern)

    def _read_offers(self) -> None:
        while select.select([0], [], [], 0)[0]:
            *lines, self._unread = (self._unread + os.read(0, 2**16)).split(b"\n")
            for line in filter(None, lines):
                with suppress(ValueError):  # its client died while writing
                    client, offer = json.loads(line)
                    if like := self._offers.get(offer.get("like")):
                        offer = like | {"environment": like["environment"] | offer["keys"]}
                    self._offers.setdefault(client, offer)

    def _follow(self, clients: dict[str, Enrolment]) -> None:
        home = self._home
        if not clients:
            home.stop_request.touch()  # whoever comes next waits for a new stack
            return
        self._offers = {client: offer for client, offer in self._offers.items() if client in clients}
        statuses = {name: worker.status() for name, worker in self._workers.items()}
        self._write_roster(clients)  # before any client is told to begin, and any worker starts
        for client in list(self._offers):
            found = [statuses.get(name) for name in clients[client].workers.values()]
            if failure := next((each for each in found if each not in (None, READY)), None):
                del self._offers[client]
                write_whole(home.status_file(client), failure)
            elif all(found) and not home.status_file(client).exists():
                write_whole(home.status_file("stack"), READY)
                write_whole(home.status_file(client), READY)
        wanted = {name for each in clients.values() for name in each.workers.values()}
        for name, status in statuses.items():
            if name not in wanted or status not in (None, READY):
                self._retiring.append(self._workers.pop(name).retire())
        for client, offer in self._offers.items():
            for queue, name in clients[client].workers.items():
                if name not in self._workers:
                    self._start(queue, name, clients[client].snapshot, offer)

    def _start(self, queue: str, name: str, snapshot: dict[str, Any], offer: dict[str, Any]) -> None:
        taken = {each.inbox for each in self._workers.values()}
        inboxes = (f"{queue}~{number}" if number > 1 else queue for number in count(1))
        inbox = next(each for each in inboxes if each not in taken)
        self._workers[name] = SupervisedWorker(
            self._home,
            queue,
            StackPlace(name, inbox),
            snapshot,
            bool(self._plan.flower_url),
            offer,
            self._templates.pop(name, None),
        )

    def _write_roster(self, clients: dict[str, Enrolment]) -> None:
        setups: dict[str, Staffing] = {}
        former: dict[str, Staffing] = {}
        for each in clients.values():
            staffing = setups.setdefault(each.setup, {"workers": [], "meanings": each.meanings})
            staffing["workers"] += [name for name in each.workers.values() if name not in staffing["workers"]]
            former |= dict.fromkeys(each.former_setups, staffing)
        inboxes = defaultdict(list)
        for worker in self._workers.values():
            if worker.was_ready:
                inboxes[worker.name].append(worker.inbox)
        self._home.roster.write(former | setups, inboxes)


def main(home: Home) -> None:
    try:
        configure_logging(worker="supervisor")
    except ConfigError as error:
        write_whole(home.status_file("stack"), str(error))
        return
    signal.signal(signal.SIGTERM, lambda *_: home.stop_request.touch())
    supervisor = Supervisor(home)
    try:
        supervisor.preload()
        supervisor.run()
    except FileNotFoundError:
        log.warning("the home is gone")
    finally:
        supervisor.stop()


if __name__ == "__main__":
    main(Home(Path(sys.argv[1])))
    logging.shutdown()
    os._exit(0)  # the last client waits for this, and need not wait for our modules to be taken apart
