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


@dataclass(frozen=True)
class Prepared:
    problem: str | None = None
    is_async: bool = False
