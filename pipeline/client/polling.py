"""Polling, the same for blocking and awaited callers."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from rewardline._pipeline.rollouts.results import RolloutResult
from rewardline._pipeline.store.db.connection import StoreUnavailable
from rewardline._pipeline.store.db.deadlines import deadline

T = TypeVar("T")
log = logging.getLogger("rewardline")

# Looking any earlier would only take the CPU from the workers.
SOONEST_SCORE_SECONDS = 0.018
SOONEST_BATCH_SECONDS = 0.006  # after `collect`, only the aggregator may be left


NOT_STORED = (
    "the rollout is not stored after {:g} s, as the store is away or slow, or its run is at `max_backlog`; "
    "this client keeps trying until it is closed"
)


class RolloutFuture(Future[RolloutResult]):
    stored = False


class Poller:
    """One wait, with its deadline. It polls often at first, and less as it goes on."""

    TRANSIENT = StoreUnavailable

    def __init__(self, what: str, timeout: float | None, too_late: str | None = None) -> None:
        self._what, self._timeout = what, timeout
        self._too_late = too_late or f"{what} is not final after {{:g}} s; the work goes on"
        self._started = time.monotonic()
        self._warned = False
        self._outage: str | None = None

    def until(self, look: Callable[[], T | None]) -> T:
        while (found := self.tolerantly(look)) is None:
            time.sleep(self.pause(SOONEST_BATCH_SECONDS))
        return found

    async def until_async(self, look: Callable[[], T | None]) -> T:
        while (found := await asyncio.to_thread(lambda: self.tolerantly(look))) is None:
            await asyncio.sleep(self.pause(SOONEST_BATCH_SECONDS))
        return found

    def result(self, future: RolloutFuture) -> RolloutResult:
        try:
            return future.result(self._timeout)
        except TimeoutError:
            raise self._late(future) from None
        finally:
            future.cancel()

    async def result_async(self, future: RolloutFuture) -> RolloutResult:
        try:
            async with asyncio.timeout(self._timeout):
                return await asyncio.wrap_future(future)
        except TimeoutError:
            raise self._late(future) from None

    def _late(self, future: RolloutFuture) -> TimeoutError:
        return TimeoutError((self._too_late if future.stored else NOT_STORED).format(self._timeout))

    def tolerantly(self, look: Callable[[], T | None]) -> T | None:
        self._outage = None
        try:
            with deadline(
                math.inf if self._timeout is None else self._started + self._timeout - time.monotonic()
            ):
                return look()
        except self.TRANSIENT as error:
            self._outage = f"gave up after {self._timeout or 0:g} s: {error}"
            self.warn_after(0, f"{error}; still waiting for {self._what}")
            return None

    def warn_after(self, seconds: float, warning: str) -> None:
        if not self._warned and time.monotonic() >= self._started + seconds:
            log.warning("%s", warning)
            self._warned = True

    def pause(self, soonest: float = SOONEST_SCORE_SECONDS) -> float:
        waited = time.monotonic() - self._started
        pause = min(0.2, max(soonest - waited, 0.002 + waited / 50))
        if self._timeout is None:
            return pause
        if waited >= self._timeout:
            raise TimeoutError(self._outage or self._too_late.format(self._timeout))
        return min(pause, self._timeout - waited)
