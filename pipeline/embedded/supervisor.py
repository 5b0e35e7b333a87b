"""Keeps a home's services running for as long as it has a client. It inherits the `supervisor` lock."""

import fcntl
import logging
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from rewardline._pipeline.common.errors import ConfigError
from rewardline._pipeline.common.logs import configure_logging
from rewardline._pipeline.common.processes import ManagedProcess, how_it_ended
from rewardline._pipeline.embedded.home import READY, Home, Service, release, write_whole

log = logging.getLogger("rewardline")

TICK_SECONDS = 0.05
RESTART_SECONDS = 2
STOP_SECONDS = 5


class Supervised:
    def __init__(self, home: Home, service: Service) -> None:
        self.home, self.service = home, service
        self.log = home.logs / f"{service.name}.log"
        self.start()

    def start(self) -> None:
        self.home.status_file(self.service.name).unlink(missing_ok=True)
        self.started = time.monotonic()
        with self.log.open("ab") as output:
            self.child = ManagedProcess(self.service.command, stdout=output, stderr=output)

    def status(self) -> str | None:
        code = self.child.process.poll()
        reported = self.home.status(self.service.name) if self.service.reports_ready else READY
        if code is not None and reported in (None, READY):
            return f"{self.service.name} ended as it started, with {how_it_ended(code)}; see {self.log}"
        return reported

    def revive(self) -> None:
        if self.child.process.poll() is not None and time.monotonic() > self.started + RESTART_SECONDS:
            name, code = self.service.name, self.child.kill()
            log.warning("%s ended with %s", name, how_it_ended(code), extra={"service": name, "code": code})
            self.start()


def supervise(home: Home, services: list[Supervised]) -> None:
    ready = False
    while not home.stop_request.exists():
        if membership_lock := home.lock("door", fcntl.LOCK_EX | fcntl.LOCK_NB):
            if not home.has_clients():
                home.stop_request.touch()  # whoever comes next waits for a new stack
            release(membership_lock)
        if ready:
            for service in services:
                service.revive()
        else:
            statuses = [service.status() for service in services]
            if failure := next((status for status in statuses if status not in (None, READY)), None):
                write_whole(home.status_file("stack"), failure)
                return
            if ready := all(statuses):
                write_whole(home.status_file("stack"), READY)
        time.sleep(TICK_SECONDS)


def stop(services: list[Supervised]) -> None:
    """Workers get a moment to store the verdicts that they have paid for. The rest hold nothing."""
    workers = [
        each.child.process for each in services if each.service.reports_ready and each.status() == READY
    ]
    for worker in workers:
        worker.terminate()
    deadline = time.monotonic() + STOP_SECONDS
    for worker in workers:
        with suppress(subprocess.TimeoutExpired):
            worker.wait(max(0, deadline - time.monotonic()))
    for service in services:
        service.child.kill()


def main(home: Home) -> None:
    try:
        configure_logging(worker="supervisor")
    except ConfigError as error:
        write_whole(home.status_file("stack"), str(error))
        return
    signal.signal(signal.SIGTERM, lambda *_: home.stop_request.touch())
    services = [Supervised(home, service) for service in home.read_plan().services]
    try:
        supervise(home, services)
    except FileNotFoundError:
        log.warning("the home is gone")
    finally:
        stop(services)


if __name__ == "__main__":
    main(Home(Path(sys.argv[1])))
