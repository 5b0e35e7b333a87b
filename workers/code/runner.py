"""The process that grades one program at a time. It holds the tests, outside the walls, and decides.

It is sent the walls and a scratch folder, and answers with what is wrong with them, if anything. It then
answers each Assignment with an Outcome. After a fault of the sandbox it sends that, and is replaced.
"""

import signal
import sys
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from rewardline._pipeline.rollouts.function_imports import UnusableFunction
from rewardline._pipeline.rollouts.function_sources import FunctionSource
from rewardline._pipeline.rollouts.types import Failure, Outcome
from rewardline._workers.code.assignment import Assignment
from rewardline._workers.code.checker import CheckerFailed, OutputChecker
from rewardline._workers.code.compare import same_output
from rewardline._workers.code.formats.suites import (
    AssertSuite,
    CallSuite,
    CppAssertSuite,
    UnreadableTests,
)
from rewardline._workers.code.grading import Examination, Grading, failed_outright
from rewardline._workers.code.proof import prove_compiler, prove_walls
from rewardline._workers.code.sandbox.servers import ForkServers
from rewardline._workers.code.sandbox.walls import SandboxFault
from rewardline._workers.code.sessions.asserts import AssertsProcess, AssertsSession
from rewardline._workers.code.sessions.base import Comparison, Miss
from rewardline._workers.code.sessions.calls import CallSession
from rewardline._workers.code.sessions.cpp import BinarySession, CppAssertsSession, compiled, with_asserts
from rewardline._workers.code.sessions.stdio import ScriptSession, checker_program

LONGEST_INTEGER_DIGITS = 200_000


class ProgramGrader:
    def __init__(self, servers: ForkServers) -> None:
        self._servers, self._asserts = servers, AssertsProcess(servers)

    def outcome(self, assignment: Assignment, program: str) -> Outcome:
        try:
            grading = self._grade(assignment, program)
        except Miss as miss:
            grading = failed_outright(miss)
        except UnreadableTests as error:
            return Outcome(Failure("invalid", str(error)))
        except CheckerFailed as failed:
            return Outcome(failed.args[0])
        return Outcome(grading.score, grading.detail)

    def _grade(self, assignment: Assignment, program: str) -> Grading:
        servers, suite, limits = self._servers, assignment.suite, assignment.limits
        checker = assignment.checker and _checker(
            assignment.checker, limits.idle_seconds, assignment.metadata
        )

        def examined(session: Any, *arguments: Any) -> Grading:
            new_session = partial(session, *arguments)
            return Examination(new_session, assignment.gives_share, limits.cpu_seconds, program).grade()

        if isinstance(suite, AssertSuite):
            return examined(AssertsSession, servers, self._asserts, limits, suite, program)
        if isinstance(suite, CallSuite):
            return examined(CallSession, servers.solutions, limits, suite, checker, program)
        if isinstance(suite, CppAssertSuite):
            source, mark = with_asserts(program, suite)
            with compiled(servers, source, "-Wl,--wrap=main") as binary:
                return examined(CppAssertsSession, servers.binaries, limits, binary, mark)
        accepts: Comparison = checker or (lambda _, expected, got: same_output(expected, got))
        if suite.checker_program and not checker:
            accepts = checker_program(servers.checker_programs, suite.checker_program)
        if assignment.language == "python":
            return examined(ScriptSession, servers.solutions, limits, suite, accepts, program)
        with compiled(servers, program, "-O2", "-DONLINE_JUDGE") as binary:
            return examined(BinarySession, servers.binaries, limits, suite, accepts, binary)


def _checker(source: FunctionSource, seconds: float, metadata: dict[str, Any]) -> OutputChecker:
    try:
        return OutputChecker(source, seconds, metadata)
    except UnusableFunction as error:
        raise CheckerFailed(Failure("crash", str(error))) from None
    except (Exception, SystemExit) as error:
        raise CheckerFailed(Failure("crash", f"importing it raised {Failure.of(error).message}")) from None


def _checker_problem(source: FunctionSource) -> str | None:
    try:
        _checker(source, 1, {})
    except CheckerFailed as failed:
        return str(failed.args[0].message)
    return None


def serve(worker: Connection) -> None:
    servers = ForkServers(*worker.recv())
    grader, assignment = ProgramGrader(servers), None
    try:
        prove_walls(servers)
        worker.send(None)
        while True:
            match worker.recv():
                case ("grade", changed, program):
                    assignment = changed or assignment
                    assert assignment
                    worker.send(grader.outcome(assignment, program))
                case ("load", source):
                    worker.send(_checker_problem(source))
                case ("compile",):
                    worker.send(prove_compiler(servers))
    except SandboxFault as fault:
        worker.send(fault)
    except OSError as error:
        worker.send(SandboxFault(f"{type(error).__name__}: {error}"))


if __name__ == "__main__":
    # Slurm sends this to every process of a job, while the worker finishes what it holds.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sys.set_int_max_str_digits(LONGEST_INTEGER_DIGITS)
    try:
        serve(Connection(int(sys.argv[1])))
    except (EOFError, ConnectionError):
        sys.exit()
