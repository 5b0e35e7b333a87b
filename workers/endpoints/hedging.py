"""Making a slow call again: when, how often, and the race that follows."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, Protocol

from rewardline._pipeline.rollouts.types import Failure
from rewardline._workers.endpoints.endpoint import Answer
from rewardline._workers.endpoints.errors import EndpointError
from rewardline._workers.runtime.interface import Postponed

End = Answer | EndpointError | Failure | Postponed

SHARE_OF_CALLS = 0.05
FIRST_HEDGES, MOST_SAVED = 4, 50
FEWEST_SAMPLES = 5
MOST_CALLS_AT_ONCE = 3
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


class Timed(Protocol):
    called_at: float | None
    """When its latest call got its permit."""


class Race:
    """The first call runs in the caller's own task, since most need no hedge and a task is costly."""

    def __init__(self, asking: Timed, hedging: Hedging, call: Callable[[], Coroutine[Any, Any, End]]) -> None:
        self._asking, self._hedging, self._call = asking, hedging, call
        self._hedges: set[asyncio.Task[End]] = set()
        self._answer: Answer | None = None
        self._first_call: asyncio.Timeout | None = None
        self._timer = asyncio.get_running_loop().call_later(self._until_slow(), self._look)

    async def run(self) -> End:
        try:
            async with asyncio.timeout(None) as self._first_call:
                end = await self._call()
        except TimeoutError:  # a hedge has won
            assert self._answer
            return self._answer
        finally:
            self._first_call = None
        while self._hedges and not isinstance(end, Answer) and not self._answer:
            done, _ = await asyncio.wait(self._hedges, return_when="FIRST_COMPLETED")
            end = done.pop().result()
        return end if isinstance(end, Answer) else self._answer or end

    def stop(self) -> None:
        self._timer.cancel()
        for hedge in self._hedges:
            hedge.cancel()

    def _look(self) -> None:
        calls = len(self._hedges) + bool(self._first_call)
        if self._is_slow() and calls < MOST_CALLS_AT_ONCE and self._hedging.spend():
            self._asking.called_at = None
            hedge = asyncio.create_task(self._call())
            self._hedges.add(hedge)
            hedge.add_done_callback(self._hedge_ended)
        self._timer = asyncio.get_running_loop().call_later(self._until_slow(), self._look)

    def _hedge_ended(self, hedge: asyncio.Task[End]) -> None:
        self._hedges.discard(hedge)
        if not (self._answer or hedge.cancelled()) and isinstance(end := hedge.result(), Answer):
            self._answer = end
            if self._first_call:
                self._first_call.reschedule(0)

    def _is_slow(self) -> bool:
        called_at, after = self._asking.called_at, self._hedging.after_seconds
        return bool(called_at and after and time.monotonic() >= called_at + after)

    def _until_slow(self) -> float:
        """When to look again. Time spent waiting for a permit does not count as slowness."""
        called_at, after = self._asking.called_at, self._hedging.after_seconds
        if after is None or self._is_slow():
            return 0.5
        return max(0.002, after - (time.monotonic() - called_at if called_at else 0))
