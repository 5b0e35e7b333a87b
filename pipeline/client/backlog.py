"""How far each run is below `max_backlog`."""

import time
from collections.abc import Callable

COUNT_AGAIN_SECONDS = 1
SAY_SO_AFTER_SECONDS = 10


class BacklogLimit:
    """Counting a long backlog is costly, so a count serves until it is old or its room is used up."""

    def __init__(self, max_backlog: int, count: Callable[[str], int]) -> None:
        self.max_backlog, self._count = max_backlog, count
        self._left: dict[str, int] = {}
        self._counted_at = 0.0

    def left(self, run: str) -> int:
        if time.monotonic() > self._counted_at + COUNT_AGAIN_SECONDS:
            self._left, self._counted_at = {}, time.monotonic()
        if (left := self._left.get(run, 0)) <= 0:
            left = self._left[run] = self.max_backlog - self._count(run)
        return left

    def use(self, run: str, scores: int) -> None:
        self._left[run] = self._left.get(run, 0) - scores


def why_waiting(run: str) -> str:
    return f"run {run} has `max_backlog` scores or more pending, so its new rollouts wait for the workers"
