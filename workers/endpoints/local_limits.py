"""One worker's part of an endpoint's limits, between two updates of the shared limits."""

import logging
import time
from collections import deque
from dataclasses import replace

from rewardline._pipeline.common.json_values import content_hash
from rewardline._pipeline.config.endpoints import Endpoint
from rewardline._workers.endpoints.coordination import LimitStore
from rewardline._workers.endpoints.errors import EndpointError, ErrorClass
from rewardline._workers.endpoints.shared_limits import GRANT_SECONDS, Demand

log = logging.getLogger("rewardline")

# A start that is used much later would crowd the calls after it.
START_KEEPS_SECONDS = 0.05
UNHINTED_PAUSE_SECONDS = 0.25


class Quota:
    def __init__(
        self, name: str, limits: Endpoint, fleet: LimitStore, worker: str, apart: bool = False
    ) -> None:
        """Files may name an endpoint differently. Only its further names in one file are kept `apart`."""
        self.in_flight = 0
        self.paused_until = 0.0
        self.failing_since: float | None = None
        self.fault = ""
        self.rate: float | None = None
        self._name, self._limits, self._fleet, self._worker = name, limits, fleet, worker
        self._key = content_hash([name if apart else "", limits.url, limits.model])
        self._slots = 0
        self._starts: deque[tuple[float, float]] | None = None  # when, and the tokens booked for it
        self._valid_until = 0.0
        self._booked = self._noisy = self._wanted = False
        self._news = Demand()

    @property
    def idle(self) -> bool:
        """Whether the shared limits have heard all, and hold nothing for this worker."""
        return not self._booked and not self.in_flight and self._news == Demand()

    @property
    def dormant(self) -> bool:
        """Whether it last asked for no slots."""
        return not self._wanted

    @property
    def full(self) -> bool:
        return self.in_flight >= self._slots

    def admits(self, now: float) -> bool:
        # A grant lapses here before it does for the others, so a stalled worker uses no stale slot.
        if self.full or not self.paused_until <= now < self._valid_until:
            return False
        self._drop_missed_starts(now)
        return self._starts is None or (bool(self._starts) and self._starts[0][0] <= now)

    def take(self, tokens: float) -> None:
        self.in_flight += 1
        self._news.sent += 1
        if self._starts:
            self._news.token_correction += tokens - self._starts.popleft()[1]

    def give_back(self, extra_tokens: float) -> None:
        """The call has ended, having used this many tokens more than were taken for it."""
        self.in_flight -= 1
        self._news.token_correction += extra_tokens

    def answered(self, sustainable_rate: float | None) -> None:
        self.failing_since = self._news.fault = None
        self._news.answered = True
        self._news.told_rate = sustainable_rate or self._news.told_rate

    def failed(self, fault: EndpointError) -> None:
        self.fault = self._news.fault = str(fault)
        self._news.refused += fault.sort is ErrorClass.OVERLOAD
        pause = (
            UNHINTED_PAUSE_SECONDS if fault.wait is None and fault.sort is ErrorClass.OVERLOAD else fault.wait
        )
        if pause and fault.sort is not ErrorClass.FATAL:
            self._news.pause = max(self._news.pause, pause)
            if not self._noisy:
                self.paused_until = max(self.paused_until, time.monotonic() + pause)

    async def settle(self, waiting: int, tokens_each: float) -> list[float]:
        """Report, and take the next grant. Returns the moments at which calls may start."""
        asked_at = time.monotonic()
        self._drop_missed_starts(asked_at)
        if not waiting and not self.in_flight:
            self._slots, self._wanted = 0, False
        news, self._news = self._news, Demand()
        most = self._limits.slots_of_a_worker
        report = replace(
            news,
            holding=max(self.in_flight, self._slots),
            wanted_slots=min(self.in_flight + waiting, most),
            wanted_starts=min(waiting, most - self.in_flight) - len(self._starts or ()),
            tokens_each=tokens_each,
        )
        grant = await self._fleet.settle(
            self._key,
            lambda shared_limits, now: shared_limits.settle(now, self._limits, self._worker, report),
        )

        now = time.monotonic()
        self._slots, self._booked = grant.slots, bool(report.holding or report.wanted_slots)
        self._wanted = bool(report.wanted_slots)
        self._valid_until = asked_at + GRANT_SECONDS / 2
        if grant.pause:
            self.paused_until = max(self.paused_until, now + grant.pause)
        answered_since = self._news.answered or grant.failing_for is None
        self.failing_since = None if answered_since else now - (grant.failing_for or 0)
        self.fault = self._news.fault or grant.fault
        if grant.rate and not self.rate:
            log.info("%s is rate-limiting; going on at %.3g calls a second", self._name, grant.rate)
        self.rate, self._noisy = grant.rate, grant.noisy
        if grant.starts is None:
            self._starts = None
            return []
        self._starts = self._starts or deque()
        self._starts.extend((now + delay, tokens_each) for delay in grant.starts)
        return [now + delay for delay in grant.starts]

    def _drop_missed_starts(self, now: float) -> None:
        while self._starts and self._starts[0][0] < now - START_KEEPS_SECONDS:
            self._news.token_correction -= self._starts.popleft()[1]
