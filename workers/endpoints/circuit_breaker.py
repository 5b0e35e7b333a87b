"""A circuit breaker: an endpoint that keeps failing gets single probes in place of calls."""

import logging
import random
import time
from itertools import count

from rewardline._workers.endpoints.errors import EndpointError, ErrorClass

log = logging.getLogger("rewardline")

FAILURES_IN_A_ROW = 8
FIRST_REST_SECONDS, LONGEST_REST_SECONDS = 0.4, 10
# One 401 or 404 may be a proxy that is restarting, and believing it would fail all the waiting work.
REFUSALS_TO_BE_OUT = 3


class CircuitBreaker:
    def __init__(self) -> None:
        self.open = False
        self.failed_at = 0.0
        self._rest = 0.0
        self._refusals = 0
        self._numbers = count()
        self._counts_from = 0
        self._failed: set[int] = set()
        self._probe: int | None = None

    @property
    def out(self) -> bool:
        """Whether it has been confirmed that the key, the account or the address is wrong."""
        return self._refusals >= REFUSALS_TO_BE_OUT

    def admits(self, now: float, hurry: bool) -> bool:
        """With `hurry`, work is about to be failed, and first deserves a probe."""
        rest = min(self._rest, FIRST_REST_SECONDS) if hurry else self._rest
        return not self.open or (self._probe is None and now >= self.failed_at + rest)

    def take(self) -> int:
        """The call's number, by which its end is reported."""
        number = next(self._numbers)
        if self.open:
            self._probe = number
        self._failed.discard(number - 10_000)
        return number

    def abandoned(self, number: int) -> None:
        if number == self._probe:
            self._probe = None

    def answered(self, number: int, name: str) -> None:
        if number == self._probe:
            log.info("%s answers again", name)
            self.open, self._probe, self._refusals = False, None, 0

    def failed(self, number: int, fault: EndpointError) -> None:
        if number == self._probe:
            self._rest_again(fault, min(LONGEST_REST_SECONDS, self._rest * random.uniform(1.5, 2)))
        elif not self.open and number >= self._counts_from:
            self._failed.add(number)
            if fault.sort is ErrorClass.FATAL or self._run_around(number) >= FAILURES_IN_A_ROW:
                log.warning("%s; only probes go to it until it answers", fault)
                self.open, self._counts_from = True, next(self._numbers)
                self._failed.clear()
                self._rest_again(fault, FIRST_REST_SECONDS)

    def _rest_again(self, fault: EndpointError, seconds: float) -> None:
        self.failed_at, self._rest, self._probe = time.monotonic(), seconds, None
        self._refusals = self._refusals + 1 if fault.sort is ErrorClass.FATAL else 0

    def _run_around(self, number: int) -> int:
        """In a row as sent, not as ended: errors come back sooner than replies, and so look like runs."""
        first = last = number
        while first - 1 in self._failed:
            first -= 1
        while last + 1 in self._failed:
            last += 1
        return last - first + 1
