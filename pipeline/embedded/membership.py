"""A client's place in its home's stack."""

import fcntl
import os
import socket
import subprocess
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import IO

from rewardline._pipeline.common.errors import ConfigError, RewardlineError
from rewardline._pipeline.common.json_values import content_hash
from rewardline._pipeline.common.processes import python_module
from rewardline._pipeline.common.settings import Settings
from rewardline._pipeline.config.file import Config
from rewardline._pipeline.embedded.home import READY, Home, StackPlan, release
from rewardline._pipeline.embedded.services import make_plan, queues_of


class Membership:
    def __init__(self, config: Config, settings: Settings, flower_port: int | None = None) -> None:
        self.home = Home(settings.home)
        self._config, self._settings, self._flower_port = config, settings, flower_port
        self._client_lock: IO[bytes] | None = None
        self._plan: StackPlan | None = None
        _memberships.add(self)

    def join(self) -> StackPlan:
        """Join the stack, or start it. Call it again to bring back a stack that has died."""
        with self._membership_lock():
            if self._client_lock is None:
                self._retire_unused_stack()
                self._client_lock = self.home.lock("clients", fcntl.LOCK_SH)
            if self._plan and not (self.home.folder / "plan.json").exists():
                raise RewardlineError(f"home {self.home.path} has been deleted under this client")
            self._raise_failure_to_start()
            if self.home.stop_request.exists() or self.home.status("stack") not in (None, READY):
                self._await_end()
            self._plan = self._fitting_plan() if self.home.is_running() else self._start()
            return self._plan

    def join_when_ready(self) -> StackPlan:
        try:
            while (plan := self.join()) and self.home.status("stack") != READY:
                time.sleep(0.02)
        except BaseException:
            self.leave()
            raise
        return plan

    def leave(self) -> None:
        """The last client to leave returns only once the stack has ended."""
        if client_lock := self._client_lock:
            self._client_lock = self._plan = None
            with client_lock, suppress(RewardlineError), self._membership_lock():
                release(client_lock)
                self._retire_unused_stack()

    @contextmanager
    def _membership_lock(self) -> Iterator[None]:
        try:
            self.home.create()
            membership_lock = self.home.lock("door", fcntl.LOCK_EX)
        except OSError as error:
            raise RewardlineError(f"home {self.home.path}: {error.strerror}") from None
        assert membership_lock
        try:
            yield
        finally:
            release(membership_lock)

    def _retire_unused_stack(self) -> None:
        # Its workers have the keys and the functions' code of a client that is gone.
        if self.home.is_running() and not self.home.has_clients():
            self.home.stop_request.touch()
            self._await_end()

    def _await_end(self) -> None:
        while self.home.is_running():
            time.sleep(0.01)

    def _raise_failure_to_start(self) -> None:
        running = self.home.is_running()
        status = self.home.status("stack")
        if not self._plan or status == READY or (running and status is None):
            return
        joined, self._plan = self._plan, None
        if self.home.read_plan().id == joined.id:
            raise (
                ConfigError(status)
                if status
                else RewardlineError(f"the stack ended early; see {self.home.logs}")
            )

    def _fitting_plan(self) -> StackPlan:
        plan = self.home.read_plan()
        if self._plan and self._plan.id == plan.id:
            return plan
        if plan.host != socket.gethostname():
            problem = f"on the host {plan.host}; several hosts need Redis and PostgreSQL"
        elif plan.resources != self._config.resources_digest():
            problem = f"with other endpoints, models or functions, from {plan.source}"
        elif absent := set(queues_of(self._config)) - {service.name for service in plan.services}:
            problem = f"with no {min(absent)} worker, from {plan.source}"
        elif plan.database != content_hash(self._settings.database_url):
            problem = "with another database"
        else:
            return plan
        raise ConfigError(
            f"{self._config.source}: the stack in {self.home.path} is in use {problem}. "
            "Close its clients, or set another REWARDLINE_HOME"
        )

    def _start(self) -> StackPlan:
        plan = make_plan(self.home, self._config, self._settings, self._flower_port)
        self.home.write_plan(plan)
        self.home.status_file("stack").unlink(missing_ok=True)
        self.home.stop_request.unlink(missing_ok=True)
        lock = self.home.lock("supervisor", fcntl.LOCK_EX)
        assert lock
        with lock, (self.home.logs / "supervisor.log").open("ab") as log:
            supervisor = subprocess.Popen(
                python_module("rewardline._pipeline.embedded.supervisor", str(self.home.path)),
                env=replace(self._settings, broker_url=plan.broker_url).environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,  # another client may still need it after our Ctrl-C
            )
        threading.Thread(target=supervisor.wait, name="rewardline-reaper", daemon=True).start()
        return plan


_memberships: weakref.WeakSet[Membership] = weakref.WeakSet()


def _forget_client_locks() -> None:
    # A forked child that never scores, such as a data loader, must not keep the stack alive.
    for membership in list(_memberships):
        if membership._client_lock:
            membership._client_lock.close()
            membership._client_lock = None


os.register_at_fork(after_in_child=_forget_client_locks)
