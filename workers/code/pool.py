"""Shares runners among programs. A runner keeps to one group's tests while it can, so they are sent once."""

import logging
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from concurrent.futures import InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field, replace
from hashlib import sha256

from rewardline._pipeline.rollouts.types import Failure, Outcome
from rewardline._workers.code.assignment import Assignment
from rewardline._workers.code.runner_process import RunnerProcess
from rewardline._workers.code.sandbox.walls import SandboxFault
from rewardline._workers.runtime.interface import ScoreFuture, WorkerBroken, resolve

log = logging.getLogger("rewardline")

REMEMBERED_OUTCOMES = 2048


@dataclass
class QueuedProgram:
    """One program, and every rollout that waits for it."""

    key: bytes
    assignment: Assignment
    program: str
    fingerprint: str
    waiters: list[ScoreFuture] = field(default_factory=list)


class RunnerPool:
    def __init__(self, size: int, first: RunnerProcess, new_runner: Callable[[], RunnerProcess]) -> None:
        self.size, self._new_runner = size, new_runner
        self.usual_seconds = 0.1
        self._changed = threading.Condition()
        self._waiting: dict[str, deque[QueuedProgram]] = {}
        """By the digest of their assignment."""
        self._unfinished: dict[bytes, QueuedProgram] = {}
        self._finished: OrderedDict[bytes, Outcome] = OrderedDict()
        self._runners: list[RunnerProcess | None] = [first, *[None] * (size - 1)]
        self._current = [""] * size
        self._is_closed = False
        for slot in range(size):
            threading.Thread(target=self._serve, args=[slot], name="code runner", daemon=True).start()

    def submit(self, digest: str, assignment: Assignment, program: str, fingerprint: str) -> ScoreFuture:
        key, pending = sha256(f"{digest}{program}".encode(errors="replace")).digest(), ScoreFuture()
        with self._changed:
            if known := self._finished.get(key):
                pending.set_result([replace(known, latency=0.0)])
                return pending
            if key not in self._unfinished:
                self._unfinished[key] = QueuedProgram(key, assignment, program, fingerprint)
                self._waiting.setdefault(digest, deque()).append(self._unfinished[key])
                self._changed.notify()
            self._unfinished[key].waiters.append(pending)
        return pending

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        for runner in filter(None, self._runners):
            runner.kill()

    def _next(self, slot: int) -> QueuedProgram | None:
        with self._changed:
            while self._changed.wait_for(lambda: self._waiting or self._is_closed) and not self._is_closed:
                if self._current[slot] not in self._waiting:
                    untaken = (digest for digest in self._waiting if digest not in self._current)
                    self._current[slot] = next(untaken, next(iter(self._waiting)))
                queue = self._waiting[self._current[slot]]
                queued = queue.popleft()
                if not queue:
                    del self._waiting[self._current[slot]]
                if not all(pending.cancelled() for pending in queued.waiters):
                    return queued
                del self._unfinished[queued.key]
        return None

    def _serve(self, slot: int) -> None:
        while queued := self._next(slot):
            result = self._grade(slot, queued)
            with self._changed:
                del self._unfinished[queued.key]
                if isinstance(result, Outcome) and not isinstance(result.score, Failure):
                    self._finished[queued.key] = result
                    if len(self._finished) > REMEMBERED_OUTCOMES:
                        self._finished.popitem(last=False)
            for pending in queued.waiters:
                if self._is_closed:
                    pending.cancel()
                elif isinstance(result, Outcome):
                    resolve(pending, [result])
                else:
                    with suppress(InvalidStateError):
                        pending.set_exception(result)

    def _grade(self, slot: int, queued: QueuedProgram) -> Outcome | WorkerBroken:
        """A fault is given a second try, with a new runner."""
        for _ in range(2):
            if self._is_closed:
                return WorkerBroken("it is stopping")
            try:
                runner = self._runners[slot] = self._runners[slot] or self._new_runner()
            except (SandboxFault, OSError) as error:
                return WorkerBroken(f"the sandbox does not start: {error}")
            started = time.perf_counter()
            try:
                outcome = runner.grade(queued.assignment, queued.program)
            except SandboxFault as error:
                self._runners[slot], fault = None, str(error)
                if not self._is_closed:
                    log.warning("the sandbox failed, and is replaced: %s", fault)
                continue
            latency = time.perf_counter() - started
            self.usual_seconds += (latency - self.usual_seconds) / 16
            return replace(outcome, fingerprint=queued.fingerprint, latency=latency)
        return Outcome(Failure("crash", f"the sandbox failed twice: {fault}"))
