"""Which of a stack's workers serve which setup. The supervisor writes it, and all others follow it."""

import json
import os
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypedDict, TypeVar

T = TypeVar("T")

RETIRE = signal.SIGUSR2
"""Asks a worker to end, but to take its time over what it holds."""


class StackPlace(NamedTuple):
    worker_id: str
    inbox: str


class Staffing(TypedDict):
    workers: list[str]
    meanings: dict[str, str]


class WatchedFile(Generic[T]):
    """A JSON object that is read again only when `write_whole` has replaced it."""

    def __init__(self, path: Path, make: Callable[..., T]) -> None:
        self._path, self._make = path, make
        self._seen: tuple[Any, T] | None = None

    def read(self) -> T | None:
        try:
            found = self._path.stat()
            stamp = found.st_ino, found.st_mtime_ns, found.st_size
            if not (seen := self._seen) or seen[0] != stamp:
                self._seen = seen = stamp, self._make(**json.loads(self._path.read_bytes()))
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return None
        return seen[1]


class Roster:
    def __init__(self, path: Path) -> None:
        self._path, self._file = path, WatchedFile[dict[str, Any]](path, dict)

    def write(self, setups: dict[str, Staffing], inboxes: dict[str, list[str]]) -> None:
        if (content := {"setups": setups, "inboxes": inboxes}) != self._file.read():
            write_whole(self._path, json.dumps(content))

    def staffing(self, setup: str | None) -> Staffing | None:
        """None unless a live client has that setup, or had it before a reload."""
        content = self._file.read() if setup else None
        return content["setups"].get(setup) if content else None

    def inboxes(self, queue: str) -> list[str]:
        content = self._file.read()
        return (content["inboxes"].get(queue) if content else None) or [queue]


def write_whole(path: Path, text: str) -> None:
    partial = path.with_name(f"{path.name}.{os.getpid()}")
    partial.write_text(text, "utf-8")
    partial.replace(path)
