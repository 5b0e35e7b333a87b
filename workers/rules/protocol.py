"""What a rules worker and its child processes say to each other."""

from dataclasses import dataclass
from enum import Enum, auto

from rewardline._pipeline.components.base import RuleComponent
from rewardline._pipeline.rollouts.function_sources import FunctionSource

SLOW_SECONDS = 0.25


@dataclass(frozen=True)
class RuleSpec:
    name: str
    component: RuleComponent
    source: FunctionSource
    most_growth_mb: int = 1024
    fingerprint: str | None = None
    """For a function. Even its failures record it."""


class Stop(Enum):
    """A child's last answer to a request. Jobs that it has not answered are run later."""

    READY = auto()
    GROWN = auto()
    """It has taken too much memory to be used again."""
    ALL_LATE = auto()
    """The unfinished async calls had all their time, on a loop that kept running."""


@dataclass(frozen=True)
class Prepared:
    problem: str | None = None
    is_async: bool = False
