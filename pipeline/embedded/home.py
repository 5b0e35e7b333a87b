"""The files through which a home's clients and its supervisor find each other.

They are `flock` locks because the kernel releases those when a process dies, however it dies.
"""

import fcntl
import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO


@dataclass(frozen=True)
class Service:
    name: str
    command: list[str]
    reports_ready: bool = True


@dataclass(frozen=True)
class StackPlan:
    """What a stack runs, and what a client must agree with to join it."""

    id: str
    host: str
    source: str
    resources: str
    database: str
    broker_url: str
    services: list[Service]
    flower_url: str | None = None


READY = "ready"


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.folder = path / "stack"
        self.logs = path / "logs"
        self.stop_request = self.folder / "stop"

    def create(self) -> None:
        self.logs.mkdir(parents=True, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)  # the plan holds the broker's password

    def lock(self, name: str, how: int) -> IO[bytes] | None:
        """The file that holds the lock until it is closed, or None if LOCK_NB found it taken.

        `clients` is shared by all clients, and `supervisor` held by the supervisor. Whoever
        joins, leaves or ends the stack holds `membership_lock` meanwhile.
        """
        file = (self.folder / f"{name}.lock").open("ab")
        try:
            fcntl.flock(file, how)
        except BlockingIOError:
            file.close()
            return None
        return file

    def has_clients(self) -> bool:
        return not self._is_free("clients", fcntl.LOCK_EX)

    def is_running(self) -> bool:
        return self.folder.exists() and not self._is_free("supervisor", fcntl.LOCK_SH)

    def _is_free(self, name: str, how: int) -> bool:
        if file := self.lock(name, how | fcntl.LOCK_NB):
            release(file)
        return file is not None

    def write_plan(self, plan: StackPlan) -> None:
        write_whole(self.folder / "plan.json", json.dumps(asdict(plan)))

    def read_plan(self) -> StackPlan:
        fields = json.loads((self.folder / "plan.json").read_bytes())
        return StackPlan(**fields | {"services": [Service(**service) for service in fields["services"]]})

    def status_file(self, name: str) -> Path:
        """Holds READY, or the reason why the service, or the whole `stack`, could not start."""
        return self.folder / f"{name}.status"

    def status(self, name: str) -> str | None:
        try:
            return self.status_file(name).read_text("utf-8")
        except FileNotFoundError:
            return None


def release(lock: IO[bytes]) -> None:
    # Closing alone would leave it locked if another thread has forked meanwhile.
    fcntl.flock(lock, fcntl.LOCK_UN)
    lock.close()


def write_whole(path: Path, text: str) -> None:
    partial = path.with_name(f"{path.name}.{os.getpid()}")
    partial.write_text(text, "utf-8")
    partial.replace(path)
