"""Getting one readable reply. This is the one place that retries and hedges."""

import asyncio
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic, TypeVar

from rewardline._pipeline.rollouts.types import Failure
from rewardline._workers.endpoints.endpoint import Answer
from rewardline._workers.endpoints.errors import EndpointError, ErrorClass, Unreadable
from rewardline._workers.endpoints.hedging import End, Hedging, Race
from rewardline._workers.endpoints.providers import Reply
from rewardline._workers.endpoints.route import Permit, Route
from rewardline._workers.endpoints.router import Attempts, RequestQueue, Router
from rewardline._workers.endpoints.shared_limits import SHORT_WAIT_SECONDS
from rewardline._workers.runtime.interface import Postponed

T = TypeVar("T")

ASKS_FOR_A_READABLE_REPLY = 4
# A round of quick retries ends when its faults add up to 1.
SHARE_OF_A_ROUND = {
    ErrorClass.TRANSIENT: 0.25,
    ErrorClass.TIMEOUT: 0.5,
    ErrorClass.OVERLOAD: 0.1,
    ErrorClass.FATAL: 0,
}
# Rounds lost while others got verdicts, after which the request itself is taken to be the cause.
MOST_ROUNDS = 6


@dataclass
class RetriedCall(Generic[T]):
    """One question on its way to a verdict."""

    question: Any
    prompt_tokens: int
    read: Callable[[Reply], T]
    paid: Callable[[Answer], None] = lambda _: None
    sample: int = 0
    rounds_lost: int = 0
    since: float = field(default_factory=time.monotonic)
    history: Attempts = field(default_factory=Attempts)
    called_at: float | None = None


class Caller:
    def __init__(self, router: Router, line: RequestQueue, hedge: bool) -> None:
        self._router, self._line = router, line
        self._hedging = Hedging() if hedge else None

    async def ask(self, asking: RetriedCall[T]) -> tuple[Answer, T] | Failure | Postponed:
        history, unreadable, round_used = asking.history, 0, 0.0
        answers_before = self._answers()
        answers_when_denied: dict[Route, int] = {}
        while True:
            end = await (self._hedged_call(asking, self._hedging) if self._hedging else self._call(asking))
            if isinstance(end, Failure | Postponed):
                return end
            route = history.last_route
            assert route
            if isinstance(end, Answer):
                if end.reply.refusal:
                    return Failure(
                        "rejected", f"{end.endpoint.name} refuses this request ({end.reply.refusal})"
                    )
                try:
                    return end, asking.read(end.reply)
                except Unreadable as error:
                    unreadable += 1
                    if unreadable == ASKS_FOR_A_READABLE_REPLY:
                        return Failure("unreadable", str(error))
                    history.shunned |= {route} if unreadable > 1 else set()
                    continue
            # Denied twice while others got through in between, as by a firewall: the endpoint is not out.
            denied = (
                end.sort is ErrorClass.FATAL
                and answers_when_denied.setdefault(route, route.answers) < route.answers
            )
            if end.sort is ErrorClass.BAD_REQUEST or denied:
                history.shunned.add(route)
                if self._line.others(history.shunned):
                    continue
                return Failure("rejected", str(end))
            if failure := self._line.hopeless():
                return failure
            history.faults, round_used = history.faults + 1, round_used + SHARE_OF_A_ROUND[end.sort]
            if round_used >= 1:
                return self._round_lost(asking, end, blamed=self._answers() > answers_before)
            backoff = random.uniform(0, min(2, 0.05 * 3 ** min(5, history.faults - 1)))
            # A paused endpoint sees to the wait itself, and another may take the call meanwhile.
            wait = 0 if route.resting(time.monotonic()) else min(end.wait or 0, SHORT_WAIT_SECONDS)
            await asyncio.sleep(max(backoff, wait))

    def _round_lost(self, asking: RetriedCall[T], fault: EndpointError, blamed: bool) -> Failure | Postponed:
        if blamed and asking.rounds_lost + 1 >= MOST_ROUNDS:
            return Failure("unavailable", f"this request keeps failing while others succeed: {fault}")
        return replace(self._line.postponement(str(fault)), blamed=blamed)

    def _answers(self) -> int:
        return sum(route.answers for route in self._line.routes)

    async def _call(self, asking: RetriedCall[T]) -> End:
        permit = await self._router.permit(self._line, asking.since, asking.prompt_tokens, asking.history)
        if not isinstance(permit, Permit):
            return permit
        asking.history.last_route, asking.called_at = permit.route, time.monotonic()
        end: Answer | EndpointError | None = None
        try:
            end = await permit.route.endpoint.call(self._line.style, asking.question, asking.sample)
            asking.paid(end)
        except EndpointError as fault:
            end = fault
        finally:
            self._router.ended(permit, end)
        return end

    async def _hedged_call(self, asking: RetriedCall[T], hedging: Hedging) -> End:
        """The first reply of a call and its hedges, or else the last fault."""
        asking.called_at = None
        race = Race(asking, hedging, partial(self._call, asking), self._line.short_of_slots)
        try:
            end = await race.run()
        finally:
            race.stop()
        if isinstance(end, Answer):
            hedging.observe(end.latency)
        return end
