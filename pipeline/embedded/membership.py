"""A client's place in its home's stack."""

import fcntl
import json
import os
import secrets
import socket
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import IO, Any

from rewardline._pipeline.common.errors import ConfigError, RewardlineError
from rewardline._pipeline.common.json_values import content_hash
from rewardline._pipeline.common.processes import python_module
from rewardline._pipeline.common.settings import Settings
from rewardline._pipeline.common.worker_kinds import JUDGE_QUEUE, RULES_QUEUE, gpu_queue
from rewardline._pipeline.config.file import Config
from rewardline._pipeline.config.models import Model
from rewardline._pipeline.config.setups import key_variables, setup_id, worker_id
from rewardline._pipeline.embedded.home import READY, Enrolment, Home, StackPlan, release
from rewardline._pipeline.embedded.services import make_plan, queues_of


class Membership:
    def __init__(
        self,
        config: Config,
        settings: Settings,
        flower_port: int | None = None,
        *,
        client: str | None = None,
        like: str | None = None,
    ) -> None:
        """With `like`, its workers get that client's environment, and only the keys from ours."""
        self.home = Home(settings.home)
        self._config, self._settings, self._flower_port, self._like = config, settings, flower_port, like
        self._client = f"client-{client or secrets.token_hex(8)}"
        self._client_lock: IO[bytes] | None = None
        self._plan: StackPlan | None = None
        self._environment = settings.environment()
        _memberships.add(self)

    @property
    def enrolment(self) -> Enrolment:
        if not (enrolment := self.home.enrolment(self._client)):
            raise RewardlineError(f"home {self.home.path} has been deleted under this client")
        return enrolment

    def join(self) -> StackPlan:
        """Join the stack, or start it. Call it again to bring back a stack that has died."""
        with self.home.door():
            if self._client_lock is None:
                self._enter()
            enrolment = self.enrolment
            self._raise_failure_to_start()
            if self.home.stop_request.exists():
                self._await_end()
            if not self.home.is_running():
                self._start()
            plan = self._fitting_plan()
            if not (self._plan and self._plan.id == plan.id):
                if self._plan and enrolment.former_setups:
                    self._forget_reloaded_keys(enrolment)
                self._offer(plan)
            self._plan = plan
            return plan

    def join_when_ready(self) -> StackPlan:
        try:
            while True:
                plan, join_again_at = self.join(), time.monotonic() + 0.25
                while not (status := self.home.status(self._client)) and time.monotonic() < join_again_at:
                    time.sleep(0.005)
                if status == READY:
                    return plan
        except BaseException:
            self.leave()
            raise

    def add_worker(self, queue: str) -> None:
        if queue not in self.enrolment.workers:
            with self.home.door():
                enrolment = self.enrolment
                added = {queue: worker_id(Config.from_snapshot(enrolment.snapshot), queue)}
                self.home.enrol(self._client, replace(enrolment, workers=enrolment.workers | added))

    def enrol_again(self) -> None:
        with self.home.door():
            self.home.enrol(self._client, self.enrolment)

    def leave(self) -> None:
        """The last client to leave returns only once the stack has ended."""
        if client_lock := self._client_lock:
            self._client_lock = self._plan = None
            with client_lock, suppress(RewardlineError), self.home.door():
                release(client_lock)
                self._retire_unused_stack()

    def _enter(self) -> None:
        config = self._config
        if self.home.is_running():
            self.home.read_plan()  # another release's stack has clients that we cannot see
        others = self._retire_unused_stack()
        if self._client not in others:  # or else a copy of this client has enrolled it
            stays_up = self._flower_port is not None  # for clients with any rubric
            snapshot = config.snapshot()
            enrolment = Enrolment(
                file=config.file,
                submits_under=None if stays_up else snapshot,
                snapshot=snapshot,
                setup=setup_id(config, self.home.path),
                meanings=config.resource_fingerprints(self.home.path),
                workers={
                    each: worker_id(config, each) for each in [RULES_QUEUE] * stays_up + queues_of(config)
                },
            )
            enrolment = self._with_keys(enrolment, others.values())
            self._refuse_rival_models(enrolment, others.values())
            self.home.enrol(self._client, enrolment)
        self._client_lock = self.home.lock(self._client, fcntl.LOCK_SH)

    def _with_keys(self, ours: Enrolment, others: Iterable[Enrolment]) -> Enrolment:
        """A client without the keys may use the workers of one that has them, such as `up`."""
        try:
            self._config.require_api_keys()
        except ConfigError:
            alike = (each for each in others if _called(each) == _called(ours))
            if self._like or not (other := next(alike, None)):
                raise
            calling = {
                queue: name
                for queue, name in other.workers.items()
                if queue.startswith((JUDGE_QUEUE, gpu_queue("")))
            }
            return replace(ours, workers=ours.workers | calling)
        return ours

    def _forget_reloaded_keys(self, enrolment: Enrolment) -> None:
        """They died with the last supervisor, so no client that has them may share our next workers."""
        workers = {
            queue: f"{queue}-{secrets.token_hex(6)}" for queue in enrolment.workers if queue == JUDGE_QUEUE
        }
        self.home.enrol(self._client, replace(enrolment, workers=enrolment.workers | workers))

    def _refuse_rival_models(self, ours: Enrolment, others: Iterable[Enrolment]) -> None:
        for other in others:
            for name, model in self._config.sections.models.items():
                queue, theirs = gpu_queue(name), other.snapshot["sections"]["models"].get(name, {})
                exclusive = model.is_exclusive or (theirs and Model.model_validate(theirs).is_exclusive)
                if exclusive and other.workers.get(queue, ours.workers[queue]) != ours.workers[queue]:
                    raise self._config.error(
                        ["models", name],
                        f"a client in {self.home.path} runs another model under this name, and a colocated "
                        "or generative one cannot run beside it; choose another name, or close that client",
                    )

    def _retire_unused_stack(self) -> dict[str, Enrolment]:
        """Returns those who use it."""
        if not (live := self.home.live_enrolments()) and self.home.is_running():
            self.home.stop_request.touch()
            self._await_end()
        return live

    def _await_end(self) -> None:
        while self.home.is_running():
            time.sleep(0.005)

    def _raise_failure_to_start(self) -> None:
        if not self._plan or self.home.read_plan().id != self._plan.id:
            return
        running = self.home.is_running()
        stack, ours = self.home.status("stack"), self.home.status(self._client)
        if failure := next((each for each in (stack, ours) if each not in (None, READY)), None):
            self._plan = None
            raise ConfigError(failure)
        if not (running or stack):
            self._plan = None
            raise RewardlineError(f"the stack ended early; see {self.home.logs}")

    def _fitting_plan(self) -> StackPlan:
        plan = self.home.read_plan()
        if plan.host != socket.gethostname():
            problem = f"on the host {plan.host}; several hosts need Redis and PostgreSQL"
        elif plan.database != content_hash(self._settings.database_url):
            problem = "with another database"
        else:
            return plan
        raise ConfigError(
            f"{self._config.source}: the stack in {self.home.path} is in use {problem}. "
            "Close its clients, or set another REWARDLINE_HOME"
        )

    def _offer(self, plan: StackPlan) -> None:
        """Tell the supervisor how to start our workers."""
        environment = self._environment | {"REWARDLINE_BROKER_URL": plan.broker_url}
        offer: dict[str, Any] = {"environment": environment, "python": sys.executable, "folder": _folder()}
        if self._like:
            keys = key_variables(self._config) & environment.keys()
            offer |= {"like": self._like, "keys": {name: environment[name] for name in keys}}
        if self.home.status(self._client) != READY:
            self.home.status_file(self._client).unlink(missing_ok=True)
        # If the supervisor has just died, the next `join` finds that out.
        with suppress(OSError), open(os.open(self.home.offers, os.O_WRONLY | os.O_NONBLOCK), "wb") as pipe:
            os.set_blocking(pipe.fileno(), True)
            pipe.write(b"\n" + json.dumps([self._client, offer]).encode() + b"\n")

    def _start(self) -> None:
        for stale in ("*.status", "*.limits", "*.snapshot", "roster.json", "offers", "stop"):
            self.home.delete(stale)
        plan = make_plan(self.home, self._config, self._settings, self._flower_port)
        self.home.write_plan(plan)
        os.mkfifo(self.home.offers, 0o600)
        lock = self.home.lock("supervisor", fcntl.LOCK_EX)
        assert lock
        with (
            lock,
            self.home.offers.open("r+b", 0) as offers,
            (self.home.logs / "supervisor.log").open("ab") as log,
        ):
            supervisor = subprocess.Popen(
                python_module("rewardline._pipeline.embedded.supervisor", str(self.home.path)),
                env=self._environment | {"REWARDLINE_BROKER_URL": plan.broker_url},
                stdin=offers,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,  # another client may still need it after our Ctrl-C
            )
        threading.Thread(target=supervisor.wait, name="rewardline-reaper", daemon=True).start()


def _called(enrolment: Enrolment) -> list[Any]:
    sections, meanings = enrolment.snapshot["sections"], enrolment.meanings
    return [
        sections["endpoints"],
        sections["models"],
        [meanings[f"models.{name}"] for name in sections["models"]],
    ]


def _folder() -> str:
    with suppress(FileNotFoundError):
        return os.getcwd()
    return "/"


_memberships: weakref.WeakSet[Membership] = weakref.WeakSet()


def _forget_client_locks() -> None:
    # A forked child that never scores, such as a data loader, must not keep the stack alive.
    for membership in list(_memberships):
        if membership._client_lock:
            membership._client_lock.close()
            membership._client_lock = None


os.register_at_fork(after_in_child=_forget_client_locks)
