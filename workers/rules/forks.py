"""The worker's end of its template process."""

import os
import signal
import socket
import threading
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.reduction import sendfds

from rewardline._pipeline.common.processes import GuardedGroup
from rewardline._pipeline.embedded.supervised import TEMPLATE_ON_STDIN, start_template
from rewardline._workers.rules.prints import forward_prints


class TemplateProcess:
    def __init__(self, types: Collection[str]) -> None:
        # A supervisor may have started one ahead of this worker, and left its socket as our input.
        if os.environ.pop(TEMPLATE_ON_STDIN, None):
            self.managed, self._socket = None, socket.socket(fileno=os.dup(0))
        else:
            self.managed, self._socket = start_template(types)
        self._connection, self._lock = Connection(os.dup(self._socket.fileno())), threading.Lock()

    def fork(self, group: int, descriptors: list[int]) -> int:
        with self._lock:
            self._connection.send(("fork", group))
            sendfds(self._socket, descriptors)
            return int(self._connection.recv())

    def kill(self, pid: int) -> int:
        with self._lock, suppress(EOFError, OSError):
            self._connection.send(("kill", pid))
            return int(self._connection.recv())
        return -signal.SIGKILL


@dataclass(frozen=True)
class Fork:
    """Like a ManagedProcess, it has a group of its own that cannot outlive the worker."""

    template: TemplateProcess
    group: GuardedGroup
    pid: int
    connection: Connection

    def kill(self) -> int:
        """Returns its exit code."""
        self.connection.close()
        self.group.kill()
        return self.template.kill(self.pid)


class Forker:
    def __init__(self, types: Collection[str]) -> None:
        self._types, self._lock = types, threading.Lock()
        self._template = TemplateProcess(types)

    def fork(self) -> Fork:
        try:
            return self._fork(template := self._template)
        except (EOFError, ConnectionError):  # it was killed, which is no rollout's fault
            with self._lock:
                if self._template is template:
                    if template.managed:
                        template.managed.kill()
                    self._template = TemplateProcess(self._types)
            return self._fork(self._template)

    def _fork(self, template: TemplateProcess) -> Fork:
        ours, theirs = socket.socketpair()
        printed, output = os.pipe()
        forward_prints(open(printed, "rb", 0))  # noqa: SIM115
        with ours, theirs, open(output, "wb", 0):
            group = GuardedGroup()
            try:
                pid = template.fork(group.id, [theirs.fileno(), output])
            except BaseException:
                group.kill()
                raise
            return Fork(template, group, pid, Connection(ours.detach()))
