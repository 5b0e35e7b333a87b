"""One process of a stack, which is started again when it ends."""

import json
import logging
import os
import secrets
import socket
import sys
import time
from collections.abc import Collection
from typing import Any, Self

from rewardline._pipeline.common.processes import ManagedProcess, as_fork, how_it_ended, python_module
from rewardline._pipeline.common.worker_kinds import kind_of
from rewardline._pipeline.embedded.home import READY, Home
from rewardline._pipeline.embedded.roster import RETIRE, StackPlace, write_whole

log = logging.getLogger("rewardline")

WORKERS = "rewardline._workers"
FORKS = sys.platform == "linux"  # macOS's own libraries do not survive a fork
TEMPLATE_ON_STDIN = "REWARDLINE_TEMPLATE_ON_STDIN"
RESTART_SECONDS = 2
DRAIN_SECONDS = 3
RETIRE_SECONDS = 30


RuleTemplate = tuple[ManagedProcess, socket.socket]


def start_template(types: Collection[str], **options: Any) -> RuleTemplate:
    """The process from which a rules worker has its children forked, and the socket to it."""
    ours, theirs = socket.socketpair()
    with theirs:
        return ManagedProcess(python_module(f"{WORKERS}.rules.template", *types), theirs, **options), ours


class Supervised:
    def __init__(self, home: Home, name: str, command: list[str]) -> None:
        self.name, self._command, self._log = name, command, home.logs / f"{name}.log"
        self._start()

    def _options(self) -> dict[str, Any]:
        return {}

    def _start(self) -> None:
        self._started = time.monotonic()
        with self._log.open("ab") as output:
            self.child = ManagedProcess(self._command, stdout=output, stderr=output, **self._options())

    def kill(self) -> int:
        return self.child.kill()

    def revive(self) -> None:
        if self.child.process.poll() is not None and time.monotonic() > self._started + RESTART_SECONDS:
            name, code = self.name, self.kill()
            log.warning("%s ended with %s", name, how_it_ended(code), extra={"service": name, "code": code})
            self._start()


class SupervisedWorker(Supervised):
    def __init__(
        self,
        home: Home,
        queue: str,
        place: StackPlace,
        snapshot: dict[str, Any],
        events: bool,
        offer: dict[str, Any],
        template: RuleTemplate | None,
    ) -> None:
        self._template = template
        self._home, self._offer, self._files = home, offer, f"{queue}-{secrets.token_hex(4)}"
        self.inbox, self.was_ready, self._retire_by = place.inbox, False, 0.0
        # A copy, so that a worker restarted days later is not changed by edits to any file.
        saved = home.folder / f"{self._files}.snapshot"
        write_whole(saved, json.dumps(snapshot))
        options = [
            f"--status={home.status_file(self._files)}",
            f"--snapshot={saved}",
            f"--drain={DRAIN_SECONDS}",
        ]
        options += ["--place", *place, *(["--events"] if events else [])]
        super().__init__(home, queue, [offer["python"], *python_module(WORKERS, queue, *options)[1:]])
        if template:
            template[1].close()

    def kill(self) -> int:
        code = super().kill()
        if self._template:
            self._template[0].kill()
            self._template = None
        return code

    def _options(self) -> dict[str, Any]:
        environment, folder = self._offer["environment"], self._offer["folder"]
        options: dict[str, Any] = {"cwd": folder if os.path.isdir(folder) else None}
        if self._template:
            environment, options["stdin"] = environment | {TEMPLATE_ON_STDIN: "1"}, self._template[1]
        options["env"] = environment
        # A model's libraries read their variables as the process starts, and take far longer than ours.
        alike = self._command[0] == sys.executable and environment.get("PYTHONPATH") == os.getenv(
            "PYTHONPATH"
        )
        forked = FORKS and alike and not kind_of(self.name).extra
        return options | as_fork(self._command, environment) if forked else options

    def status(self) -> str | None:
        """READY from when it first was, None until then, or why it could not start."""
        if self.was_ready:
            return READY
        code, reported = self.child.process.poll(), self._home.status(self._files)
        if code is not None and reported in (None, READY):
            return f"{self.name} ended as it started, with {how_it_ended(code)}; see {self._log}"
        self.was_ready = reported == READY
        return reported

    def retire(self) -> Self:
        if self.was_ready:
            self.child.process.send_signal(RETIRE)
            self._retire_by = time.monotonic() + RETIRE_SECONDS
        return self

    def has_retired(self) -> bool:
        if ended := self.child.process.poll() is not None or time.monotonic() > self._retire_by:
            self.kill()
            self._home.delete(f"{self._files}.*")
        return ended
