"""What a runner needs to grade a program."""

from dataclasses import dataclass, field
from typing import Any

from rewardline._pipeline.rollouts.function_sources import FunctionSource
from rewardline._workers.code.formats.suites import Suite
from rewardline._workers.code.sandbox.limits import ProcessLimits


@dataclass(frozen=True)
class Assignment:
    """All but the program. It is sent only when it changes, since tests may be megabytes."""

    suite: Suite
    language: str
    gives_share: bool
    limits: ProcessLimits
    checker: FunctionSource | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
