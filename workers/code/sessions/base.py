"""What all sessions have."""

from collections.abc import Callable
from typing import Any

from rewardline._workers.code.sandbox.confined import Confined

Comparison = Callable[[Any, Any, Any], bool]
"""Of a test's input, what is expected, and what the program gave."""


class Miss(Exception):
    """The policy's fault: a test that fails, or a program that does not load."""

    def __init__(self, reason: str, evidence: dict[str, str] | None = None) -> None:
        self.reason, self.evidence = reason, evidence or {}


class ProgramSession:
    """`load` and `run` raise Miss or Stopped."""

    count = 1
    are_independent = True
    """Whether a test means the same in a process of its own."""
    has_pairs = False
    """Whether its tests are inputs and outputs. Asserts may rightly count on what those before them did."""
    process: Confined | None = None

    def load(self) -> None:
        pass

    def run(self, index: int, is_last: bool) -> bool:
        """False if the test is skipped. `is_last` means that this process will be given no other."""
        raise NotImplementedError

    @property
    def has_ended(self) -> bool:
        return self.process is None or self.process.code is not None

    @property
    def cpu_seconds(self) -> float:
        """What its process had used when it was last looked at."""
        return self.process.cpu_seconds_seen if self.process else 0.0

    def describe(self, index: int) -> dict[str, str]:
        return {}

    def confirm_all_passed(self) -> None:
        pass

    def close(self) -> None:
        if self.process:
            self.process.close()


def request(process: Confined, *message: Any) -> Any:
    """What a solution's process returns."""
    match process.ask(message):
        case ["returned", value]:
            process.end_test()
            return value
        case ["raised", str(reason), *_]:
            raise Miss(reason)
    raise process.nonsense()
