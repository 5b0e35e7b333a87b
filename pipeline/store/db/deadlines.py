"""How long a query may go unanswered. A stuck proxy keeps the connection open, so TCP never notices."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

SHORTEST_SILENCE_SECONDS = 1.5

_give_up_at: ContextVar[float] = ContextVar("give_up_at", default=math.inf)
_patience: ContextVar[float] = ContextVar("patience", default=0)


@contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """The caller has no more time than this. Past it, a query that is answered promptly still runs."""
    token = _give_up_at.set(min(_give_up_at.get(), time.monotonic() + seconds))
    try:
        yield
    finally:
        _give_up_at.reset(token)


@contextmanager
def patience(seconds: float) -> Iterator[None]:
    """For queries that may rightly take longer than their database's usual limit."""
    token = _patience.set(seconds)
    try:
        yield
    finally:
        _patience.reset(token)


def longest_silence(usual: float) -> float:
    left = _give_up_at.get() - time.monotonic()
    return max(SHORTEST_SILENCE_SECONDS, min(max(usual, _patience.get()), left))
