"""Gives each waiting call the least loaded endpoint that can take it now, or turns it away.

A call is bound to no endpoint until it starts, so failover needs no path of its own.
"""

import asyncio
import heapq
import logging
import random
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from rewardline._pipeline.rollouts.types import Failure
from rewardline._workers.endpoints.coordination import LimitStoreUnreachable
from rewardline._workers.endpoints.endpoint import Answer
from rewardline._workers.endpoints.errors import EndpointError
from rewardline._workers.endpoints.providers import CallOptions
from rewardline._workers.endpoints.route import Permit, Route
from rewardline._workers.runtime.interface import Postponed

log = logging.getLogger("rewardline")

SETTLE_SECONDS = 0.04
WAIT_IN_TASK_SECONDS = 3
CALLS_FAILED_FOR_EACH_PROBE = 1024
MOST_PASSED_OVER = 32
LONGEST_POSTPONEMENT_SECONDS = 10


@dataclass
class Attempts:
    """What a question has met so far, which bears on where its next call goes."""

    last_route: Route | None = None
    faults: int = 0
    shunned: set[Route] = field(default_factory=set)
    """Those that refused it or answered nonsense. They get it again only if no other takes calls."""


@dataclass(order=True)
class Waiter:
    since: float
    """When its question was first asked, so that a retry or a hedge goes ahead of newer calls."""
    prompt_tokens: int = field(compare=False)
    history: Attempts = field(compare=False)
    turn: "asyncio.Future[Permit | Failure | Postponed]" = field(compare=False)


class RequestQueue:
    """The calls of one judge component that wait for one of its endpoints."""

    def __init__(self, routes: list[Route], style: CallOptions, give_up_after: float) -> None:
        self.routes, self.style = routes, style
        self.waiters: list[Waiter] = []
        self._give_up_after = give_up_after
        self._credit = dict.fromkeys(routes, 0.0)
        self._stuck_since: float | None = None

    def hopeless(self) -> Failure | None:
        now = time.monotonic()
        if not all(route.hopeless(now, self._give_up_after) for route in self.routes):
            return None
        waited = (
            ""
            if all(route.breaker.out for route in self.routes)
            else f"no verdict for {self._give_up_after:g} s: "
        )
        return Failure("unavailable", waited + self._faults())

    def resting(self) -> bool:
        now = time.monotonic()
        return all(route.resting(now) for route in self.routes)

    def short_of_slots(self) -> bool:
        """Whether calls wait for `max_concurrency`, and not for a rate limit or an outage."""
        now = time.monotonic()
        working = [route for route in self.routes if not route.resting(now)]
        return bool(self.head() and working) and all(route.quota.full for route in working)

    def room(self, calls_held: float) -> int:
        """How many more calls are worth claiming."""
        present = [route for route in self.routes if route.endpoint.present]
        if self.resting() and self.hopeless():
            return max(0, int(CALLS_FAILED_FOR_EACH_PROBE - calls_held)) if present else 0
        if calls := sum(route.capacity() for route in present if not route.breaker.open):
            # Twice what can be in flight: calls often end together, and no slot should wait for a claim.
            return calls if calls_held < 2 * calls else 0
        return CALLS_FAILED_FOR_EACH_PROBE if present and not calls_held else 0  # to keep the probes going

    def head(self) -> Waiter | None:
        while self.waiters and self.waiters[0].turn.done():
            heapq.heappop(self.waiters)
        return self.waiters[0] if self.waiters else None

    def open_routes(self, now: float) -> list[Route]:
        hurry = all(route.breaker.open for route in self.routes) and self.hopeless() is not None
        return [route for route in self.routes if route.endpoint.present and route.breaker.admits(now, hurry)]

    def others(self, than: set[Route]) -> list[Route]:
        return [
            each
            for each in self.routes
            if each not in than and each.endpoint.present and not each.breaker.open
        ]

    def serve_one(self, now: float) -> bool:
        routes = self.open_routes(now)
        free = [route for route in routes if route.quota.admits(now)]
        # Or the first endpoint to get its grant would take a whole burst.
        if not free or any(route.awaits_grant for route in routes):
            return False
        if probed := next((route for route in free if route.breaker.open), None):
            # Not the oldest: that may be the very request that fails, and it would condemn the endpoint.
            waiting = (waiter for waiter in self.waiters if not waiter.turn.done())
            return self._grant(
                min(waiting, key=lambda each: (each.history.faults, random.random())), [probed]
            )
        passed_over: list[Waiter] = []
        served = False
        while not served and self.head() and len(passed_over) < MOST_PASSED_OVER:
            waiter = heapq.heappop(self.waiters)
            wanted = self.others(waiter.history.shunned) or free
            if not (served := self._grant(waiter, [route for route in free if route in wanted])):
                passed_over.append(waiter)
        for waiter in passed_over:
            heapq.heappush(self.waiters, waiter)
        return served

    def _grant(self, waiter: Waiter, free: list[Route]) -> bool:
        if not free:
            return False
        # Between equal loads, as when calls come one at a time, credit shares them out by weight.
        for route in free:
            self._credit[route] += route.weight
        last = waiter.history.last_route
        best = min(
            free, key=lambda each: (each is last, each.quota.in_flight / each.weight, -self._credit[each])
        )
        self._credit[best] -= sum(route.weight for route in free)
        waiter.turn.set_result(best.take(waiter.prompt_tokens, self.style))
        return True

    def turn_away(self, now: float) -> None:
        """While no endpoint takes calls, fail or postpone those that wait."""
        if not (self.head() and self.resting()):
            self._stuck_since = None
            return
        self._stuck_since = self._stuck_since or now
        pause = min(route.quota.paused_until for route in self.routes) - now
        if failure := self.hopeless():
            # Only on evidence newer than the question: the key may have been mended since the last.
            tried_at = min(
                now if each.quota.paused_until > now else each.breaker.failed_at for each in self.routes
            )
            self._answer((waiter for waiter in self.waiters if waiter.since <= tried_at), failure)
        elif max(pause, now - self._stuck_since) > WAIT_IN_TASK_SECONDS:
            self._answer(self.waiters, self.postponement(self._faults()))
            self._stuck_since = None

    def postponement(self, reason: str) -> Postponed:
        """Longer as the outage goes on, but never past the moment to give up."""
        now = time.monotonic()
        failing_for = min(now - (route.quota.failing_since or now) for route in self.routes)
        backoff = min(LONGEST_POSTPONEMENT_SECONDS, max(1, failing_for / 2)) * random.uniform(0.5, 1)
        pause = min(route.quota.paused_until for route in self.routes) - now
        return Postponed(reason, max(0.5, min(max(backoff, pause), self._give_up_after - failing_for)))

    def _faults(self) -> str:
        return "; ".join(route.quota.fault for route in self.routes)

    def _answer(self, waiters: Iterable[Waiter], answer: Failure | Postponed) -> None:
        for waiter in waiters:
            if not waiter.turn.done():
                waiter.turn.set_result(answer)


class Router:
    """Apart from `line`, it is used only on the event loop."""

    def __init__(self) -> None:
        self._lines: tuple[RequestQueue, ...] = ()
        self._settling: dict[Route, tuple[asyncio.Task[None], asyncio.Event]] = {}

    def line(self, routes: list[Route], style: CallOptions, give_up_after: float) -> RequestQueue:
        self._lines += (RequestQueue(routes, style, give_up_after),)
        return self._lines[-1]

    async def permit(
        self, line: RequestQueue, since: float, prompt_tokens: int, history: Attempts
    ) -> Permit | Failure | Postponed:
        waiter = Waiter(since, prompt_tokens, history, asyncio.get_running_loop().create_future())
        heapq.heappush(line.waiters, waiter)
        for route in line.routes:
            if route not in self._settling:
                self._settling[route] = asyncio.create_task(self._settle_while_busy(route)), asyncio.Event()
            if route.quota.dormant and route.endpoint.present and not route.breaker.open:
                route.awaits_grant = True
                self._settling[route][1].set()
        self._serve()
        if line.head() is waiter:  # under a rate limit, starts are granted only for calls that wait
            for route in line.open_routes(time.monotonic()):
                if not route.quota.full:
                    self._settling[route][1].set()
        try:
            return await waiter.turn
        except asyncio.CancelledError:
            if not waiter.turn.cancelled() and isinstance(permit := waiter.turn.result(), Permit):
                self.ended(permit, None)
            raise

    def ended(self, permit: Permit, end: Answer | EndpointError | None) -> None:
        permit.route.ended(permit, end)
        if isinstance(end, EndpointError) and permit.route.quota.paused_until > time.monotonic():
            self._settling[permit.route][1].set()  # the other workers should hear at once
        self._serve()

    def _serve(self) -> None:
        now = time.monotonic()
        lines = list(self._lines)
        while heads := [(head, line) for line in lines if (head := line.head())]:
            _, line = min(heads, key=lambda pair: pair[0])
            if not line.serve_one(now):
                lines.remove(line)

    async def _settle_while_busy(self, route: Route) -> None:
        news = self._settling[route][1]
        reachable = True
        while (
            lines := [line for line in self._lines if route in line.routes and line.head()]
        ) or not route.quota.idle:
            news.clear()
            try:
                await self._settle(route, lines)
                reachable = True
            except LimitStoreUnreachable as error:
                if reachable:
                    log.warning(
                        "calls to %s wait for Redis, which holds its limits: %s", route.endpoint.name, error
                    )
                reachable = False
            # Unevenly, or one worker would always reach the timeline just ahead of another.
            with suppress(TimeoutError):
                async with asyncio.timeout(SETTLE_SECONDS * random.uniform(0.75, 1.25) if reachable else 0.5):
                    await news.wait()
        route.awaits_grant = False
        del self._settling[route]

    async def _settle(self, route: Route, lines: list[RequestQueue]) -> None:
        now = time.monotonic()
        asking = [line for line in lines if route in line.open_routes(now)]
        waiting = sum(len(line.waiters) for line in asking)
        tokens = route.expected_tokens(asking[0].waiters[0].prompt_tokens, asking[0].style) if asking else 0
        for start in await route.quota.settle(min(waiting, 1) if route.breaker.open else waiting, tokens):
            asyncio.get_running_loop().call_at(start + 0.0005, self._serve)
        route.awaits_grant = route.awaits_grant and self._settling[route][1].is_set() and route.quota.dormant
        self._serve()
        for line in lines:
            line.turn_away(time.monotonic())
