"""Tests that are Python code. They run in a confined process of their own, and call the solution's."""

import socket
from dataclasses import replace
from typing import Any

from rewardline._workers.code.formats.suites import AssertSuite, UnreadableTests
from rewardline._workers.code.sandbox.confined import Confined, Ended, Stopped
from rewardline._workers.code.sandbox.limits import ProcessLimits
from rewardline._workers.code.sandbox.servers import ForkServers
from rewardline._workers.code.sessions.base import Miss, ProgramSession, request

_SPARE_SECONDS = 10  # for importing pytest or numpy
_PROGRAMS_IN_A_PROCESS = 256


class AssertsProcess:
    """Kept from one program to the next, since it runs none of their code, unless the tests may mark it."""

    def __init__(self, servers: ForkServers) -> None:
        self._servers = servers
        self._kept: tuple[AssertSuite, ProcessLimits, Confined] | None = None
        self._programs = 0

    def holding(self, suite: AssertSuite, limits: ProcessLimits) -> Confined:
        self._programs += 1
        if self._kept:
            held, its_limits, process = self._kept
            is_clean = not held.evaluates and (held is suite or not held.may_leave_state)
            if not (is_clean and its_limits == limits and self._programs % _PROGRAMS_IN_A_PROCESS):
                self.close()
            elif held is suite:
                return process
        if not self._kept:
            seconds, memory_mb = 2 * limits.cpu_seconds + _SPARE_SECONDS, max(1024, limits.memory_mb)
            roomy = replace(limits, cpu_seconds=seconds, memory_mb=memory_mb)
            process = Confined(self._servers.tests, roomy, name="the tests' process")
        self._kept = suite, limits, process
        try:
            process.start_test()
            process.channel.send(b"\0")
            process.ask(vars(suite))
        except Stopped as stopped:
            problem = process.end_of_stderr().rpartition("\n")[2] or str(stopped)
            self.close()
            raise UnreadableTests(f"the tests do not load: {problem}") from None
        return process

    def close(self) -> None:
        if kept := self._kept:
            self._kept = None
            kept[2].close()

    def close_if_worn(self) -> None:
        """What it has used for one program must not count against the next."""
        if self._kept and self._kept[2].has_used_much():
            self.close()


class AssertsSession(ProgramSession):
    def __init__(
        self,
        servers: ForkServers,
        keeper: AssertsProcess,
        limits: ProcessLimits,
        suite: AssertSuite,
        program: str,
    ) -> None:
        self._servers, self._keeper, self._limits = servers, keeper, limits
        self._suite, self._program = suite, program
        self._tests: Confined | None = None
        self._uses = self._next = self._stopped_at = 0
        self._reached = -1
        """The last test that has run. Those before it, back to the one asked for, passed."""
        self._last: list[Any] = []

    def load(self) -> None:
        tests = self._keeper.holding(self._suite, self._limits)
        self.process = Confined(self._servers.solutions, self._limits)
        is_contest = "class Solution" in self._program
        suite = self._suite
        request(self.process, "load_module", suite.preamble, self._program, is_contest, *suite.solution_names)
        self._tests, tests.partner = tests, self.process
        socket.send_fds(tests.channel, [b"\0"], [self.process.channel.fileno(), self.process.stdout])
        _, self.count, self.are_independent = self._verdict(self._ask(None))

    def run(self, index: int, is_last: bool) -> bool:
        self._next = index + 1
        if index > self._reached:
            try:
                self._reached, self._uses, *self._last = self._ask([index, not is_last])
            except Stopped as stopped:
                self._reached, self._last = max(index, self._stopped_at), ["stopped", stopped]
        return index < self._reached or bool(self._verdict(self._last)[0] == "passed")

    def _ask(self, request: list[Any] | None) -> list[Any]:
        assert self._tests and self.process
        self._tests.start_test(stdin=b"" if request is None else None)
        self.process.start_test()
        try:
            answer: list[Any] = self._tests.ask(request) if request else self._tests.receive()
            self._tests.cpu_seconds()
            self.process.end_test()
        except Stopped:
            self._stopped_at = self._tests.stdin_position()
            self._tests = None
            self._keeper.close()  # it is in the middle of a test
            raise
        return answer

    def _verdict(self, answer: list[Any]) -> list[Any]:
        assert self.process
        match answer:
            case ["stopped", stopped]:
                raise stopped
            case ["invalid", reason]:
                raise UnreadableTests(f"the tests cannot run: {reason}")
            case ["failed", None, _]:
                raise Ended(self.process.wait())
            case ["failed", reason, evidence]:
                raise Miss(reason, evidence)
        return answer

    @property
    def has_ended(self) -> bool:
        return self._next > self._reached and super().has_ended

    def confirm_all_passed(self) -> None:
        if not self._uses:
            raise UnreadableTests("the tests never use the solution")

    def close(self) -> None:
        super().close()
        if self._tests:
            self._tests.partner = None
            try:
                self._tests.send(None)
            except Stopped:
                self._keeper.close()
            self._keeper.close_if_worn()
