"""One confined process. Its limits are kept from outside, where it cannot reach."""

import json
import os
import select
import signal
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from rewardline._pipeline.common.processes import how_it_ended
from rewardline._workers.code.inside.channel import HEADER_BYTES, LONGEST_MESSAGE, framed
from rewardline._workers.code.sandbox import scratch
from rewardline._workers.code.sandbox.fork_server import ForkServer
from rewardline._workers.code.sandbox.limits import (
    LARGEST_FILE,
    MB,
    MOST_FILES,
    MOST_THREADS,
    MOST_WRITTEN,
    ProcessLimits,
    cpu_clock,
    usage_of,
)
from rewardline._workers.code.sandbox.walls import SandboxFault

LOOK_SECONDS = 0.02
_LONGEST_LOOK_SECONDS = 0.25  # a longer gap means that we were held up ourselves
_STDERR_SHOWN = 1000
_WORN_SECONDS = 1


class Stopped(Exception):
    """The process passed a limit, or talked nonsense."""


class Ended(Stopped):
    def __init__(self, code: int) -> None:
        super().__init__(f"the program ended with {how_it_ended(code)}")
        self.code = code


class Confined:
    def __init__(
        self,
        server: ForkServer,
        limits: ProcessLimits,
        command: Sequence[str] = (),
        binary: int | None = None,
        stdin: bytes = b"",
        name: str = "the program",
    ) -> None:
        self._server, self._limits, self._name = server, limits, name
        # Files and not pipes: programs ask for the size of their input, and no writer ever blocks.
        self._streams = [os.memfd_create(each) for each in ("stdin", "stdout", "stderr")]
        self.stdout = self._streams[1]
        if stdin:
            os.pwrite(self._streams[0], stdin, 0)
        self.channel, theirs = socket.socketpair()
        with theirs:
            request = {"limits": limits.rlimits(bool(command) and binary is None), "command": command}
            descriptors = [*self._streams, theirs.fileno(), *([] if binary is None else [binary])]
            self._pid = server.fork(request, descriptors)
        self.code: int | None = None
        self.partner: Confined | None = None
        """One whose limits are kept too while we wait for this one."""
        self._received = bytearray()
        self._is_confined = False
        self._cpu = self._cpu_at_start = self._cpu_at_look = self._idle = 0.0
        self._peak_bytes = 0
        self._looked_at = time.monotonic()
        self._events = select.poll()
        self._events.register(server.socket, select.POLLIN)
        self._events.register(self.channel, select.POLLIN)

    def cpu_seconds(self) -> float:
        if self.code is None:
            with suppress(OSError):  # it has just ended
                self._cpu = time.clock_gettime(cpu_clock(self._pid))
        return self._cpu

    @property
    def cpu_seconds_seen(self) -> float:
        return self._cpu

    def start_test(self, stdin: bytes | None = None) -> None:
        self._cpu_at_start, self._idle, self._looked_at = self._cpu, 0.0, time.monotonic()
        if stdin is not None:
            for stream, size in zip(
                self._streams, (os.pwrite(self._streams[0], stdin, 0), 0, 0), strict=True
            ):
                if os.lseek(stream, 0, os.SEEK_END) > size:
                    os.ftruncate(stream, size)
                os.lseek(stream, 0, os.SEEK_SET)

    def end_test(self) -> None:
        """So that passing a limit does not go unseen between two looks."""
        if self.cpu_seconds() - self._cpu_at_look > LOOK_SECONDS / 2 or self.code is not None:
            self._keep_limits()
        self._keep_cpu_limit()

    def has_used_much(self) -> bool:
        """Enough CPU time to have come near a limit on memory or writing."""
        return self._cpu > _WORN_SECONDS or os.fstat(self.stdout).st_size > MB

    def stdin_position(self) -> int:
        return os.lseek(self._streams[0], 0, os.SEEK_CUR)

    def output(self) -> bytes:
        if (size := os.fstat(self.stdout).st_size) >= LARGEST_FILE:
            raise Stopped(f"{self._name} printed more than {LARGEST_FILE // MB} MB")
        return os.pread(self.stdout, size, 0)

    def end_of_stderr(self) -> str:
        start = max(0, os.fstat(self._streams[2]).st_size - _STDERR_SHOWN)
        return os.pread(self._streams[2], _STDERR_SHOWN, start).decode(errors="replace").strip()

    def ask(self, message: Any) -> Any:
        self.send(message)
        return self.receive()

    def send(self, message: Any) -> None:
        rest = memoryview(framed(message))
        while rest:
            try:
                rest = rest[self.channel.send(rest, socket.MSG_DONTWAIT) :]
            except BlockingIOError:
                writable = select.poll()
                writable.register(self.channel, select.POLLOUT)
                writable.poll(LOOK_SECONDS * 1000)
                self._look()
            except ConnectionError:
                raise Ended(self.wait()) from None

    def receive(self) -> Any:
        while True:
            if len(self._received) >= HEADER_BYTES:
                end = HEADER_BYTES + int.from_bytes(self._received[:HEADER_BYTES], "big")
                if end > LONGEST_MESSAGE:
                    raise Stopped(f"{self._name} returned more than {LONGEST_MESSAGE // MB} MB")
                if len(self._received) >= end:
                    body, self._received = self._received[HEADER_BYTES:end], self._received[end:]
                    try:
                        return json.loads(body.decode())
                    except (ValueError, RecursionError):
                        raise self.nonsense() from None
            if self.code is not None:
                raise Ended(self.code)
            self._await_event()

    def nonsense(self) -> Stopped:
        return Stopped(f"{self._name} wrote to a descriptor that is not its own")

    def wait(self) -> int:
        while self.code is None:
            self._await_event()
            self._received.clear()
        return self.code

    def _await_event(self) -> None:
        ready = [descriptor for descriptor, _ in self._events.poll(LOOK_SECONDS * 1000)]
        if self.channel.fileno() in ready:
            try:
                piece = self.channel.recv(2**16)
            except ConnectionError:
                piece = b""
            if not piece:
                self._events.unregister(self.channel)
            # The first byte is sent from inside the walls, before any of the program runs.
            self._received += piece if self._is_confined else piece[1:]
            self._is_confined |= bool(piece)
        elif ready:
            self._note_end()
            self._raise_if_not_its_doing()
        self._look()

    def _note_end(self) -> None:
        self.code, self._cpu, self._peak_bytes = self._server.answer()

    def _raise_if_not_its_doing(self) -> None:
        if not self._is_confined:
            raise SandboxFault(f"a process could not be confined: {self.end_of_stderr()}")
        if self.code == -signal.SIGKILL:
            self._keep_limits()
            raise SandboxFault("a process was killed from outside; the machine may be short of memory")

    def _look(self) -> None:
        if (elapsed := time.monotonic() - self._looked_at) < LOOK_SECONDS:
            return
        self._looked_at += elapsed
        watched = [self, self.partner] if self.partner else [self]
        # Only sleep counts towards the wall limit, so waiting for a core costs nothing.
        if not any([each._keep_limits() for each in watched]):  # noqa: C419  (each must be looked at)
            sleeper = watched[-1]
            sleeper._idle += min(elapsed, _LONGEST_LOOK_SECONDS)
            if sleeper._idle > sleeper._limits.idle_seconds:
                raise Stopped(f"{sleeper._name} slept for more than {sleeper._limits.idle_seconds:g} s")

    def _keep_cpu_limit(self) -> None:
        if self._cpu - self._cpu_at_start > self._limits.cpu_seconds:
            raise Stopped(f"{self._name} used more than {self._limits.cpu_seconds:g} s of CPU time")

    def _keep_limits(self) -> bool:
        """Whether it is runnable."""
        self._cpu_at_look = self.cpu_seconds()
        self._keep_cpu_limit()
        usage = usage_of(self._pid) if self.code is None else None
        if (usage.peak_bytes if usage else self._peak_bytes) > self._limits.memory_mb * MB:
            raise Stopped(f"{self._name} used more than {self._limits.memory_mb} MB of memory")
        if usage and usage.threads > MOST_THREADS:
            raise Stopped(f"{self._name} started more than {MOST_THREADS} threads")
        has_written_much = usage and usage.written_bytes > MOST_WRITTEN
        if has_written_much or self._has_filled_scratch(MOST_WRITTEN):
            raise Stopped(f"{self._name} wrote more than {MOST_WRITTEN // MB} MB or {MOST_FILES} files")
        return bool(usage and usage.is_runnable)

    def raise_if_disk_is_full(self) -> None:
        """Then a failure may not be its own."""
        if os.statvfs(self._server.scratch).f_bavail == 0 and not self._has_filled_scratch(MB):
            raise SandboxFault(f"the disk that holds {self._server.scratch} is full")

    def _has_filled_scratch(self, most_bytes: int) -> bool:
        return scratch.holds_more_than(self._server.scratch, most_bytes, MOST_FILES)

    def kill(self) -> None:
        if self.code is None:
            if not select.select([self._server.socket], [], [], 0)[0]:
                with suppress(ProcessLookupError):
                    os.kill(self._pid, signal.SIGKILL)
            self._note_end()

    def close(self) -> None:
        """It is gone, with its files, when this returns."""
        self.kill()
        self.channel.close()
        for stream in self._streams:
            os.close(stream)
        scratch.empty(self._server.scratch)
