"""The worker's end of a runner."""

import socket
import subprocess
import tempfile
from multiprocessing.connection import Connection
from typing import Any

from rewardline._pipeline.common.processes import ManagedProcess, how_it_ended, python_module
from rewardline._pipeline.rollouts.types import Outcome
from rewardline._workers.code.assignment import Assignment
from rewardline._workers.code.sandbox.walls import SandboxFault, Walls
from rewardline._workers.rules.prints import forward_prints


class RunnerProcess:
    """It has proved its walls once it exists. Its servers and their children share its process group."""

    def __init__(self, walls: Walls, root: str) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            command = python_module("rewardline._workers.code.runner", str(theirs.fileno()))
            self._managed = ManagedProcess(
                command,
                pass_fds=[theirs.fileno()],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
            )
            assert self._managed.process.stdout
            forward_prints(self._managed.process.stdout)
            self._connection = Connection(ours.detach())
        self._assignment: Assignment | None = None
        self.ask(walls, tempfile.mkdtemp(dir=root))

    def grade(self, assignment: Assignment, program: str) -> Outcome:
        changed = None if assignment is self._assignment else assignment
        self._assignment = assignment
        outcome: Outcome = self.ask("grade", changed, program)
        return outcome

    def ask(self, *request: Any) -> Any:
        """After a SandboxFault it is gone."""
        try:
            self._connection.send(request)
            answer = self._connection.recv()
        except (EOFError, OSError):
            answer = SandboxFault(f"its runner ended with {how_it_ended(self.kill())}")
        if isinstance(answer, SandboxFault):
            self.kill()
            raise answer
        return answer

    def kill(self) -> int:
        return self._managed.kill()
