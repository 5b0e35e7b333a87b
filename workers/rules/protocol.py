"""What a rules worker and its child processes say to each other."""

from dataclasses import dataclass
from pathlib import Path

from pipeline.config.components import Component


@dataclass(frozen=True)
class Rule:
    name: str
    component: Component
    folder: Path
    target: str = ""
    """For a function, where to find it."""
    source: bytes | None = None
    """Its file as the worker found it at its start, so that an edit cannot reach just some children."""


ALL_LATE = -1
"""In place of a job's index: the unfinished async calls had all their time, on a loop that kept running."""


@dataclass(frozen=True)
class Prepared:
    problem: str | None = None
    is_async: bool = False
