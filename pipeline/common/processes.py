"""Child processes that cannot outlive their parent."""

import ctypes
import gc
import os
import runpy
import signal
import subprocess
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any


def python_module(module: str, *arguments: str) -> list[str]:
    # -P, or a file in the working directory could be imported in place of a library.
    return [sys.executable, "-P", "-m", module, *arguments]


def how_it_ended(code: int) -> str:
    return f"exit code {code}" if code >= 0 else f"signal {-code} ({signal.strsignal(-code)})"


class GuardedGroup:
    """A process group that is killed whole when this process ends, even by `kill -9`.

    A shell in that group waits on a pipe that only we hold. Unlike a thread in a child, it works
    while the child is stuck in C code, and it reaches whatever the child has started.
    """

    def __init__(self) -> None:
        guard = ["/bin/sh", "-c", "trap '' TERM INT HUP; read -r line; kill -s KILL 0"]
        self._guard = subprocess.Popen(guard, stdin=subprocess.PIPE, process_group=0)
        self.id = self._guard.pid

    def kill(self) -> None:
        if self._guard.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.id, signal.SIGKILL)
            self._guard.communicate()


class ManagedProcess:
    """A process in a guarded group of its own."""

    def __init__(self, command: Sequence[str], stdin: Any = subprocess.DEVNULL, **options: Any) -> None:
        self._group = GuardedGroup()
        try:
            self.process = subprocess.Popen(command, stdin=stdin, process_group=self._group.id, **options)
        except OSError:
            self._group.kill()
            raise

    def kill(self) -> int:
        """End the whole group, and return the process's exit code."""
        self._group.kill()
        self.process.kill()  # in case it has left the group
        return self.process.wait()


def as_fork(command: Sequence[str], environment: Mapping[str, str]) -> dict[str, Any]:
    """Options for a ManagedProcess that run a `python_module` command in a copy of this process.

    It then has all our imports for free. Only for Linux, and for a process with one thread.
    """

    def run() -> None:  # in the place of the exec, once Popen has set up the group and the output
        try:
            for descriptor in map(int, os.listdir("/proc/self/fd")):
                if descriptor > 2:  # our locks, and the pipes of other children's guards
                    os.closerange(descriptor, descriptor + 1)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            os.environ.clear()
            os.environ.update(environment)
            _show_as(command[:5])
            gc.enable()
            sys.argv = list(command[3:])
            runpy.run_module(command[3], run_name="__main__")
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    return {"preexec_fn": run, "restore_signals": False}


def _show_as(arguments: Sequence[str]) -> None:
    """Write over this process's command line, or `ps` would show every copy as its parent."""
    start, end = map(int, Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[45:47])
    if size := end - start:  # some sandboxes do not tell
        ctypes.memmove(start, b"\0".join(map(os.fsencode, arguments))[: size - 1].ljust(size, b"\0"), size)


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """For imports, which make many objects and little garbage. It saves a fifth of their time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def collect_garbage_rarely(objects_between: int = 50_000) -> None:
    """For a process of our own, once it has made its imports."""
    gc.freeze()  # or each full collection walks all of Celery and SQLAlchemy
    gc.set_threshold(objects_between)  # Python's 700 would walk the rows and calls in hand, again and again
