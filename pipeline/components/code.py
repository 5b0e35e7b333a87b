"""`type: code`: does the program pass the group's tests? Its scorer is the code worker's."""

from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from rewardline._pipeline.common.sections import Name, Seconds
from rewardline._pipeline.common.worker_kinds import CODE_QUEUE
from rewardline._pipeline.components.base import Component
from rewardline._pipeline.rollouts.types import View


class Code(Component):
    role = "correctness"

    type: Literal["code"]
    view: View = "answer"
    language: Literal["python", "cpp"] = "python"
    score: Literal["all", "share"] = "all"
    cpu_seconds: Seconds = 6
    memory_mb: int = Field(1024, ge=32, le=2**20)
    checker: Name | None = None
    timeout: Seconds = 20
    """How long one test may sleep. Waiting for a core is not counted."""

    @property
    def queue(self) -> str:
        return CODE_QUEUE

    @property
    def uses(self) -> list[tuple[str, str, str]]:
        return [("checker", "functions", self.checker)] if self.checker else []

    def lint(self) -> Iterable[tuple[str, str]]:
        if self.language == "cpp":
            yield (
                "language",
                "C++ asserts share the program's process, so it can cheat them; "
                "only tests of standard input and output are protected",
            )
