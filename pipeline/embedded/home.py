"""The files through which a home's clients and its supervisor find each other.

They are `flock` locks because the kernel releases those when a process dies, however it dies.
"""

import fcntl
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO, Any

from rewardline._pipeline.common.errors import RewardlineError
from rewardline._pipeline.embedded.roster import Roster, WatchedFile, write_whole

READY = "ready"


@dataclass(frozen=True)
class Service:
    name: str
    command: list[str]


@dataclass(frozen=True)
class StackPlan:
    """What a client must agree with to join a stack, and the servers that it runs beside the workers."""

    id: str
    host: str
    database: str
    broker_url: str
    services: list[Service]
    flower_url: str | None = None


@dataclass(frozen=True)
class Enrolment:
    """What one client, with its copies in other processes, needs of the stack. It holds no key."""

    file: str | None
    """Where its configuration came from, by which `reload` finds it."""
    submits_under: dict[str, Any] | None
    """A snapshot of the configuration that it began with. `up` has none."""
    snapshot: dict[str, Any]
    """Of the one that its workers have."""
    setup: str
    meanings: dict[str, str]
    workers: dict[str, str]
    """Their ids, by queue."""
    former_setups: list[str] = field(default_factory=list)


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.folder = path / "stack"
        self.logs = path / "logs"
        self.stop_request = self.folder / "stop"
        self.offers = self.folder / "offers"
        """A pipe to the supervisor for clients' environments, which must not reach the disk."""
        self.roster = Roster(self.folder / "roster.json")
        self._enrolments: dict[str, WatchedFile[Enrolment]] = {}

    def create(self) -> None:
        self.logs.mkdir(parents=True, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)  # the plan holds the broker's password

    def lock(self, name: str, how: int) -> IO[bytes] | None:
        """The file that holds the lock until it is closed, or None if LOCK_NB found it taken.

        A client's is shared with its copies, and `supervisor` is held by the supervisor. Whoever
        joins, changes, leaves or ends the stack holds `door` meanwhile.
        """
        file = (self.folder / f"{name}.lock").open("ab")
        try:
            fcntl.flock(file, how)
        except BlockingIOError:
            file.close()
            return None
        return file

    @contextmanager
    def door(self) -> Iterator[None]:
        try:
            self.create()
            door = self.lock("door", fcntl.LOCK_EX)
        except OSError as error:
            raise RewardlineError(f"home {self.path}: {error.strerror}") from None
        assert door
        try:
            yield
        finally:
            release(door)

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
        if fields.keys() - StackPlan.__dataclass_fields__.keys():
            raise RewardlineError(
                f"another release of rewardline has workers in {self.path}; end that job first"
            )
        return StackPlan(**fields | {"services": [Service(**service) for service in fields["services"]]})

    def enrol(self, client: str, enrolment: Enrolment) -> None:
        self.status_file(client).unlink(missing_ok=True)
        write_whole(self.folder / f"{client}.json", json.dumps(vars(enrolment)))

    def enrolment(self, client: str) -> Enrolment | None:
        if client not in self._enrolments:
            self._enrolments[client] = WatchedFile(self.folder / f"{client}.json", Enrolment)
        return self._enrolments[client].read()

    def live_enrolments(self) -> dict[str, Enrolment]:
        """By client. It deletes what the others have left, so it needs the door."""
        live = {}
        for client in sorted(each.stem for each in self.folder.glob("client-*.lock")):
            if self._is_free(client, fcntl.LOCK_EX):
                self._enrolments.pop(client, None)
                self.delete(f"{client}.*")
            elif enrolment := self.enrolment(client):
                live[client] = enrolment
        return live

    def delete(self, pattern: str) -> None:
        for file in self.folder.glob(pattern):
            file.unlink(missing_ok=True)

    def status_file(self, name: str) -> Path:
        """Holds READY, or the reason why a worker, a client's workers or the `stack` could not start."""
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
