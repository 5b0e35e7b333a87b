"""Why work waits, as a worker tells it to `status` and to clients."""

import logging
import time

from rewardline._pipeline.common.errors import first_line

log = logging.getLogger("rewardline")

MOST_TOLD = 3


def left_for_another(run: str, error: Exception) -> str:
    return f"the work of run '{run}' waits for another worker: {first_line(error)}"


class Troubles:
    def __init__(self) -> None:
        self._until: dict[str, tuple[str, float]] = {}

    def note(self, key: str, reason: str, seconds: float, logged: bool = True) -> None:
        known = self.current()
        self._until[key] = reason, time.monotonic() + seconds
        if logged and reason not in known.values():
            log.warning("%s", reason)

    def current(self) -> dict[str, str]:
        for key, (_, until) in self._until.copy().items():
            if until < time.monotonic():
                self._until.pop(key, None)
        return {key: reason for key, (reason, _) in self._until.copy().items()}

    def summary(self) -> str | None:
        return "; ".join(sorted(set(self.current().values()))[:MOST_TOLD]) or None
