"""One child process for rules, killed when a rule overruns its timeout."""

import logging
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from rewardline._pipeline.common.processes import how_it_ended
from rewardline._pipeline.rollouts.types import Failure, Outcome
from rewardline._workers.rules.forks import Fork, Forker
from rewardline._workers.rules.protocol import Prepared, RuleSpec, Stop
from rewardline._workers.runtime.interface import Job, ScoreFuture, resolve

log = logging.getLogger("rewardline")

IMPORT_SECONDS = 300
ASYNC_GRACE_SECONDS = 0.5


@dataclass(frozen=True)
class Call:
    job: Job
    pending: ScoreFuture
    fingerprint: str | None = None
    alone: bool = False
    """It ran at once with others when their child was lost, and any of them may be the cause."""

    def fail(self, failure: Failure) -> None:
        resolve(self.pending, [Outcome(failure, fingerprint=self.fingerprint)] * len(self.job.rollouts))


class ChildLost(Exception):
    """The child hung or died, and has been killed. Its argument is the Failure."""


class Child:
    """Started when first needed."""

    def __init__(self, forker: Forker) -> None:
        self._forker = forker
        self._running: Fork | None = None
        self._request = ""
        self.imported: set[str] = set()

    @property
    def is_running(self) -> bool:
        return self._running is not None

    def prepare(self, rule: RuleSpec | None) -> Prepared:
        try:
            return self._send(rule, [])
        except ChildLost as lost:
            return Prepared(problem=lost.args[0].message)

    def run(self, rule: RuleSpec, calls: list[Call]) -> list[Call]:
        """Those of an async function run at once, and others in turn. Returns the calls still to be run."""
        waiting = dict(enumerate(call for call in calls if not call.pending.cancelled()))
        if not waiting:
            return []
        prepared = None
        try:
            prepared = self._send(rule, [call.job for call in waiting.values()])
            if not prepared.problem:
                self._gather(rule, waiting, in_turn=not prepared.is_async)
                return list(waiting.values())
            failure = Failure("crash", prepared.problem)
        except ChildLost as lost:
            failure = lost.args[0]
            if prepared and prepared.is_async and len(calls) > 1:
                return [replace(call, alone=True) for call in waiting.values()]
            if prepared and waiting:
                waiting.pop(min(waiting)).fail(failure)  # the first without a result is the cause
                return list(waiting.values())
        except Exception as error:
            log.exception("could not run %s", rule.name)
            failure = Failure("crash", f"could not run it: {error}")
            if self._running:
                self._kill()
        for call in waiting.values():
            call.fail(failure)
        return []

    def _gather(self, rule: RuleSpec, waiting: dict[int, Call], in_turn: bool) -> None:
        timeout = rule.component.timeout
        lateness = f"no result within {timeout:g} s"
        deadline = time.monotonic() + timeout + ASYNC_GRACE_SECONDS
        while True:
            answer = self._receive(timeout if in_turn else deadline - time.monotonic(), lateness)
            if isinstance(answer, Stop):
                break
            index, outcomes = answer
            resolve(waiting.pop(index).pending, outcomes)
        if answer is Stop.ALL_LATE:
            while waiting:
                waiting.popitem()[1].fail(Failure("timeout", lateness))
        if answer is Stop.GROWN:
            log.warning("%s keeps taking more memory, so its process is replaced", rule.name)
        if answer is not Stop.READY:
            self._kill()

    def _send(self, rule: RuleSpec | None, jobs: list[Job]) -> Prepared:
        if self._running and self._running.connection.poll():
            self._kill()  # it died while idle, which is no rollout's fault
        self._request = secrets.token_hex(8)
        if rule and rule.source.target in self.imported:
            rule = replace(rule, source=rule.source.brief())
        with self._watched():
            self._running = self._running or self._forker.fork()
            self._running.connection.send((self._request, rule, [job.rollouts for job in jobs]))
        prepared: Prepared = self._receive(IMPORT_SECONDS, f"importing took more than {IMPORT_SECONDS} s")
        if not prepared.problem:
            self.imported.add(rule.source.target if rule else "")
        return prepared

    def _receive(self, seconds: float, lateness: str) -> Any:
        assert self._running
        failure = Failure("timeout", lateness)
        with self._watched():
            if self._running.connection.poll(max(0, seconds)):
                request, answer = self._running.connection.recv()
                if request == self._request:
                    return answer
                failure = Failure("crash", "its process answered another call")
        self._kill()
        raise ChildLost(failure)

    @contextmanager
    def _watched(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError) as error:
            ended = f"ended with {how_it_ended(self._kill())}" if self._running else f"did not start: {error}"
            raise ChildLost(Failure("crash", f"its process {ended}")) from None

    def _kill(self) -> int:
        assert self._running
        fork, self._running = self._running, None
        self.imported = set()
        return fork.kill()
