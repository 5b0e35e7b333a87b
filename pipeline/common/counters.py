"""What workers count. Each adds its share to the store every second, so one scrape covers the fleet."""

import threading
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass

SeriesKey = tuple[str, tuple[str, ...]]
"""A series' name and its label values."""

BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, float("inf"))

_lock = threading.Lock()
_unsaved: dict[SeriesKey, float] = defaultdict(float)


@dataclass(frozen=True)
class Counter:
    name: str
    meaning: str
    labels: tuple[str, ...]

    def add(self, *labels: str, amount: float = 1) -> None:
        with _lock:
            _unsaved[self.name, labels] += amount


@dataclass(frozen=True)
class Histogram:
    """Stored as `NAME_sum`, and as `NAME_bucket` with the bound as a last label. Buckets do not cumulate."""

    name: str
    meaning: str
    labels: tuple[str, ...]

    def observe(self, seconds: float, *labels: str) -> None:
        bound = str(BUCKETS[bisect_left(BUCKETS, seconds)])
        with _lock:
            _unsaved[f"{self.name}_bucket", (*labels, bound)] += 1
            _unsaved[f"{self.name}_sum", labels] += max(0, seconds)


SCORES = Counter(
    "scores", "Rollouts scored, not_applicable, or failed with this kind.", ("component", "outcome")
)
JUDGE_CALLS = Counter(
    "judge_calls", "Calls by HTTP status, or timeout, or unreachable.", ("endpoint", "status")
)
JUDGE_TOKENS = Counter("judge_tokens", "Tokens paid for.", ("endpoint",))
LEASES_EXPIRED = Counter("leases_expired", "Work taken over from a dead or frozen worker.", ("queue",))
SCORE_SECONDS = Histogram("score_seconds", "From a rollout's submission to its score.", ("component",))
JUDGE_CALL_SECONDS = Histogram("judge_call_seconds", "The length of calls that got a reply.", ("endpoint",))
BATCH_SECONDS = Histogram("batch_seconds", "From a batch's creation until it is final.", ())

CATALOGUE: tuple[Counter | Histogram, ...] = (
    SCORES,
    JUDGE_CALLS,
    JUDGE_TOKENS,
    LEASES_EXPIRED,
    SCORE_SECONDS,
    JUDGE_CALL_SECONDS,
    BATCH_SECONDS,
)


def unsaved() -> dict[SeriesKey, float]:
    with _lock:
        return {key: amount for key, amount in _unsaved.items() if amount}


def mark_saved(amounts: dict[SeriesKey, float]) -> None:
    with _lock:
        for key, amount in amounts.items():
            _unsaved[key] -= amount
