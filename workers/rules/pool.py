"""Child processes for rules, each killed and replaced when a rule overruns its timeout."""

import logging
import secrets
import socket
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import Connection
from queue import LifoQueue
from typing import Any

from pipeline.processes import Tethered, how_it_ended, python_module
from pipeline.vocabulary import Failure, Outcome
from workers.rules.protocol import ALL_LATE, Prepared, Rule
from workers.scorer import Job, Pending, resolve

log = logging.getLogger("rewardline")

IMPORT_SECONDS = 300
ASYNC_GRACE_SECONDS = 0.5

Calls = list[tuple[Job, Pending]]


class ChildLost(Exception):
    """The child hung or died, and has been killed. Its argument is the Failure."""


class Child:
    """One process, started when first needed."""

    def __init__(self) -> None:
        self._running: tuple[Tethered, Connection] | None = None
        self._request = ""

    def send(self, rule: Rule, jobs: list[Job]) -> Prepared:
        if self._running and self._running[0].process.poll() is not None:
            self.kill()  # it died while idle, which is no rollout's fault
        if self._running is None:
            ours, theirs = socket.socketpair()
            with theirs:
                command = python_module("workers.rules.child", str(theirs.fileno()))
                self._running = Tethered(command, pass_fds=[theirs.fileno()]), Connection(ours.detach())
        self._request = secrets.token_hex(8)
        with self._watched():
            self._running[1].send((self._request, rule, [job.rollouts for job in jobs]))
        prepared: Prepared = self.receive(IMPORT_SECONDS, f"importing took more than {IMPORT_SECONDS} s")
        return prepared

    def receive(self, seconds: float, lateness: str) -> Any:
        assert self._running
        failure = Failure("timeout", lateness)
        with self._watched():
            if self._running[1].poll(max(0, seconds)):
                request, answer = self._running[1].recv()
                if request == self._request:
                    return answer
                failure = Failure("crash", "its process answered another call")
        self.kill()
        raise ChildLost(failure)

    @contextmanager
    def _watched(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError):
            raise ChildLost(Failure("crash", f"its process ended with {how_it_ended(self.kill())}")) from None

    def kill(self) -> int:
        assert self._running
        (process, connection), self._running = self._running, None
        connection.close()
        return process.kill()


class Pool:
    def __init__(self, size: int) -> None:
        self.size = size
        self._threads = ThreadPoolExecutor(size, "rule")
        # Last in, first out: a warm child is reused before another is started.
        self._idle: LifoQueue[Child] = LifoQueue()
        for _ in range(size):
            self._idle.put(Child())

    def prepare(self, rule: Rule) -> Prepared:
        with self._child() as child:
            try:
                return child.send(rule, [])
            except ChildLost as lost:
                return Prepared(problem=lost.args[0].message)

    def warm_up(self, rule: Rule) -> None:
        """Have every child import what the rule needs, in the background."""
        for _ in range(self.size):
            self._threads.submit(self.prepare, rule)

    def submit(self, rule: Rule, calls: Calls) -> None:
        """The calls share one child: those of an async function at once, others in turn."""
        self._threads.submit(self._run, rule, calls)

    @contextmanager
    def _child(self) -> Iterator[Child]:
        child = self._idle.get()
        try:
            yield child
        finally:
            self._idle.put(child)

    def _run(self, rule: Rule, calls: Calls) -> None:
        waiting = dict(enumerate(call for call in calls if not call[1].cancelled()))
        prepared = None
        try:
            with self._child() as child:
                prepared = child.send(rule, [job for job, _ in waiting.values()])
                if prepared.problem:
                    _fail(waiting, Failure("crash", prepared.problem))
                else:
                    _gather(child, rule.component.timeout, waiting, in_turn=not prepared.is_async)
        except ChildLost as lost:
            if prepared is None or len(calls) == 1:
                _fail(waiting, lost.args[0])
                return
            # In turn, the first without a result is the culprit. At once, it may be any of them.
            if not prepared.is_async:
                _fail({0: waiting.pop(min(waiting))}, lost.args[0])
            for call in waiting.values():
                self.submit(rule, [call])
        except Exception as error:
            log.exception("could not run %s", rule.name)
            _fail(waiting, Failure("crash", f"could not run it: {error}"))


def _gather(child: Child, timeout: float, waiting: dict[int, tuple[Job, Pending]], in_turn: bool) -> None:
    lateness = f"no result within {timeout:g} s"
    deadline = time.monotonic() + timeout + ASYNC_GRACE_SECONDS
    while waiting:
        index, outcomes = child.receive(timeout if in_turn else deadline - time.monotonic(), lateness)
        if index == ALL_LATE:
            child.kill()
            _fail(waiting, Failure("timeout", lateness))
            return
        resolve(waiting.pop(index)[1], outcomes)


def _fail(waiting: dict[int, tuple[Job, Pending]], failure: Failure) -> None:
    for job, pending in waiting.values():
        resolve(pending, [Outcome(failure)] * len(job.rollouts))
