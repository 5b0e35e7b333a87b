"""Making a slow call again: when, how often, and the race that follows."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, Protocol

from rewardline._pipeline.rollouts.types import Failure
from rewardline._workers.endpoints.endpoint import Answer
from rewardline._workers.endpoints.errors import EndpointError
from rewardline._workers.runtime.interface import Postponed

End = Answer | EndpointError | Failure | Postponed

SHARE_OF_CALLS = 0.05
FIRST_HEDGES, MOST_SAVED = 4, 50
FEWEST_SAMPLES, FEWEST_TO_TELL_A_STALL = 5, 100
MOST_CALLS_AT_ONCE = 3
# Sooner than this, the cause is as likely to be our own busy machine.
SOONEST_SECONDS = 0.5


class Hedging:
    def __init__(self) -> None:
        self.after_seconds: float | None = None
        self.stalled_after: float | None = None
        """How much later than that a call is unlikely to end at all."""
        self._latencies: deque[float] = deque(maxlen=256)
        self._seen = 0
        self._allowance = float(FIRST_HEDGES)

    def observe(self, latency: float) -> None:
        self._latencies.append(latency)
        self._seen += 1
        self._allowance = min(MOST_SAVED, self._allowance + SHARE_OF_CALLS)
        if self._seen >= FEWEST_SAMPLES and (self._seen < 32 or self._seen % 16 == 0):
            ordered = sorted(self._latencies)
            slow, stalled = (
                max(SOONEST_SECONDS, 1.5 * ordered[int(share * len(ordered))]) for share in (0.95, 0.99)
            )
            self.after_seconds = slow
            self.stalled_after = stalled - slow if self._seen >= FEWEST_TO_TELL_A_STALL else None

    def spend(self) -> bool:
        allowed = self._allowance >= 1
        self._allowance -= allowed
        return allowed


class Timed(Protocol):
    called_at: float | None
    """When its latest call got its permit."""


class Race:
    """The first call runs in the caller's own task, since most need no hedge and a task is costly."""

    def __init__(
        self,
        asking: Timed,
        hedging: Hedging,
        call: Callable[[], Coroutine[Any, Any, End]],
        short_of_slots: Callable[[], bool],
    ) -> None:
        self._asking, self._hedging, self._call, self._short_of_slots = asking, hedging, call, short_of_slots
        self._hedges: set[asyncio.Task[End]] = set()
        self._next_to_end: asyncio.Future[asyncio.Task[End]] | None = None
        self._end: End | None = None
        self._first_call: asyncio.Timeout | None = None
        self._timer = asyncio.get_running_loop().call_later(self._until_slow(), self._look)

    async def run(self) -> End:
        with suppress(TimeoutError):  # the first call was dropped
            async with asyncio.timeout(None) as self._first_call:
                self._note(await self._call())
        self._first_call = None
        while self._hedges and not isinstance(self._end, Answer):
            # Not asyncio.wait, which would miss a hedge that starts later.
            self._next_to_end = asyncio.get_running_loop().create_future()
            (await self._next_to_end).result()
        assert self._end
        return self._end

    def stop(self) -> None:
        self._first_call = None
        self._timer.cancel()
        for hedge in self._hedges:
            hedge.cancel()

    def _look(self) -> None:
        loop = asyncio.get_running_loop()
        calls = len(self._hedges) + bool(self._first_call)
        if self._is_slow() and calls < MOST_CALLS_AT_ONCE and self._hedging.spend():
            self._asking.called_at = None
            hedge = asyncio.create_task(self._call())
            self._hedges.add(hedge)
            hedge.add_done_callback(self._hedge_ended)
            if self._hedging.stalled_after is not None:
                loop.call_later(self._hedging.stalled_after, self._free_stalled_slot)
        self._timer = loop.call_later(self._until_slow(), self._look)

    def _free_stalled_slot(self) -> None:
        """Only the first call's, so that a question that is slow by nature still gets its answer."""
        if self._hedges and self._short_of_slots():
            self._drop_first_call()

    def _drop_first_call(self) -> None:
        if self._first_call:
            self._first_call.reschedule(0)
            self._first_call = None

    def _hedge_ended(self, hedge: asyncio.Task[End]) -> None:
        self._hedges.discard(hedge)
        if self._next_to_end and not self._next_to_end.done():
            self._next_to_end.set_result(hedge)
        if not hedge.cancelled():
            self._note(hedge.result())
        if isinstance(self._end, Answer):
            self._drop_first_call()

    def _note(self, end: End) -> None:
        if not isinstance(self._end, Answer):
            self._end = end

    def _is_slow(self) -> bool:
        called_at, after = self._asking.called_at, self._hedging.after_seconds
        return bool(called_at and after and time.monotonic() >= called_at + after)

    def _until_slow(self) -> float:
        """When to look again. Time spent waiting for a permit does not count as slowness."""
        called_at, after = self._asking.called_at, self._hedging.after_seconds
        if after is None or self._is_slow():
            return 0.5
        return max(0.002, after - (time.monotonic() - called_at if called_at else 0))
