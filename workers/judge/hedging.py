"""When a call is slow enough to be worth making again, and how often that may happen."""

from collections import deque

SHARE_OF_CALLS = 0.05
FIRST_HEDGES, MOST_SAVED = 4, 50
FEWEST_SAMPLES = 5
# Sooner than this, the cause is as likely to be our own busy machine.
SOONEST_SECONDS = 0.5


class Hedging:
    def __init__(self) -> None:
        self.after_seconds: float | None = None
        self._latencies: deque[float] = deque(maxlen=256)
        self._seen = 0
        self._allowance = float(FIRST_HEDGES)

    def observe(self, latency: float) -> None:
        self._latencies.append(latency)
        self._seen += 1
        self._allowance = min(MOST_SAVED, self._allowance + SHARE_OF_CALLS)
        if self._seen >= FEWEST_SAMPLES and (self._seen < 32 or self._seen % 16 == 0):
            ordered = sorted(self._latencies)
            self.after_seconds = max(SOONEST_SECONDS, 1.5 * ordered[int(0.95 * len(ordered))])

    def spend(self) -> bool:
        allowed = self._allowance >= 1
        self._allowance -= allowed
        return allowed
