"""Passes what functions print to the worker's output, at a rate that cannot fill a disk."""

import sys
import threading
import time
from contextlib import suppress
from typing import IO

BURST_BYTES = 2**20
BYTES_PER_SECOND = 1000
DROPPING = b"\n[functions have printed over 1 MiB; about 1 kB a second is kept, and the rest is dropped]\n"


class Allowance:
    def __init__(self) -> None:
        self._left, self._counted_at = float(BURST_BYTES), time.monotonic()
        self._told = False
        self._lock = threading.Lock()

    def kept(self, printed: bytes) -> bytes:
        with self._lock:
            now = time.monotonic()
            self._left = min(BURST_BYTES, self._left + (now - self._counted_at) * BYTES_PER_SECOND)
            self._counted_at = now
            if len(printed) <= self._left:
                self._left -= len(printed)
                return printed
            told, self._told = self._told, True
            return b"" if told else DROPPING


_allowance = Allowance()


def forward_prints(pipe: IO[bytes]) -> None:
    def forward() -> None:
        with pipe:
            while printed := pipe.read(2**16):
                with suppress(OSError, ValueError):  # a full disk must not block the function
                    sys.stdout.buffer.write(_allowance.kept(printed))
                    sys.stdout.buffer.flush()

    threading.Thread(target=forward, name="prints", daemon=True).start()
