"""Polling, the same for blocking and awaited callers."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import TypeVar

from pipeline.store.database import StoreUnavailable

T = TypeVar("T")
log = logging.getLogger("rewardline")

# Looking any earlier would only take the CPU from the workers.
SOONEST_RESULT_SECONDS = 0.018


class Wait:
    """One wait, with its deadline. It polls often at first, and less as it goes on."""

    def __init__(self, what: str, timeout: float | None) -> None:
        self._what, self._timeout = what, timeout
        self._started = time.monotonic()
        self._warned = False

    def until(self, look: Callable[[], T | None]) -> T:
        while (found := self._tolerantly(look)) is None:
            time.sleep(self._pause())
        return found

    async def until_async(self, look: Callable[[], T | None]) -> T:
        while (found := await asyncio.to_thread(lambda: self._tolerantly(look))) is None:
            await asyncio.sleep(self._pause())
        return found

    def _tolerantly(self, look: Callable[[], T | None]) -> T | None:
        try:
            return look()
        except StoreUnavailable as error:
            if not self._warned:
                log.warning("%s; still waiting for %s", error, self._what)
            self._warned = True
            return None

    def _pause(self) -> float:
        waited = time.monotonic() - self._started
        pause = min(0.2, max(SOONEST_RESULT_SECONDS - waited, 0.002, waited / 20))
        if self._timeout is None:
            return pause
        if waited >= self._timeout:
            raise TimeoutError(f"{self._what} is not final after {self._timeout:g} s; the work goes on")
        return min(pause, self._timeout - waited)
