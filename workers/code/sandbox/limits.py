"""What a confined process may use, and how much it has, as the kernel tells it."""

import os
import re
import resource
from dataclasses import dataclass
from pathlib import Path

MB = 2**20
MOST_THREADS = 256
MOST_FILES = 1000
LARGEST_FILE = 64 * MB
"""Standard output is one."""
MOST_WRITTEN = 256 * MB
_UNTOUCHED = 1280 * MB
"""Address space beyond the memory limit: programs reserve huge stacks for threads, and use little of them."""


@dataclass(frozen=True)
class ProcessLimits:
    cpu_seconds: float
    """For one test, as is the next."""
    idle_seconds: float
    memory_mb: int

    def rlimits(self, has_children: bool) -> list[tuple[int, int, int]]:
        space = self.memory_mb * MB + _UNTOUCHED
        limits = [
            (resource.RLIMIT_AS, space, space),
            (resource.RLIMIT_STACK, 256 * MB, resource.RLIM_INFINITY),
            (resource.RLIMIT_FSIZE, LARGEST_FILE, LARGEST_FILE),
            (resource.RLIMIT_NOFILE, 128, 128),
            (resource.RLIMIT_CORE, 1, 1),  # unlike 0, this also stops a dump that is piped to a handler
        ]
        seconds = int(self.cpu_seconds)
        return [*limits, (resource.RLIMIT_CPU, seconds, seconds + 1)] if has_children else limits


@dataclass(frozen=True)
class ProcessUsage:
    peak_bytes: int
    threads: int
    written_bytes: int
    is_runnable: bool
    """Running, or waiting for a core."""


def cpu_clock(pid: int) -> int:
    """What clock_getcpuclockid gives."""
    return (~pid << 3) | 2


def usage_of(pid: int) -> ProcessUsage:
    status = _read(f"/proc/{pid}/status")
    threads = _number(status, b"Threads")
    is_runnable = b"\nState:\tR" in status
    if not is_runnable and 1 < threads <= MOST_THREADS:
        others = [_read(f"/proc/{pid}/task/{thread}/status") for thread in _threads(pid)]
        is_runnable = any(b"\nState:\tR" in each for each in others)
        status = max(others, key=len, default=status)  # a main thread that has ended shows no memory
    written = _number(_read(f"/proc/{pid}/io"), b"wchar")
    return ProcessUsage(_number(status, b"VmHWM") * 1024, threads, written, is_runnable)


def _threads(pid: int) -> list[str]:
    try:
        return os.listdir(f"/proc/{pid}/task")
    except (FileNotFoundError, ProcessLookupError):
        return []


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except (FileNotFoundError, ProcessLookupError, PermissionError):  # it has ended
        return b""


def _number(text: bytes, name: bytes) -> int:
    found = re.search(b"\n" + name + rb":\s*(\d+)", text)
    return int(found[1]) if found else 0
