"""Paying once: a question is answered from the store, waits for whoever is buying it, or is ours to buy."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from rewardline._pipeline.common.json_values import content_hash
from rewardline._pipeline.rollouts.types import Failure, Verdict
from rewardline._pipeline.store.db.connection import StoreUnavailable
from rewardline._workers.endpoints.coordination import LimitStore, LimitStoreUnreachable
from rewardline._workers.runtime.interface import VerdictStore

log = logging.getLogger("rewardline")

LOOK_AGAIN_SECONDS = 0.1


class Lost(NamedTuple):
    """A purchase that failed, and who was making it."""

    failure: Failure
    buyer: object


Turn = asyncio.Future[Verdict | Lost | None]


class CacheKey(NamedTuple):
    """A request, and the fingerprints under which a verdict will do."""

    request: str
    fingerprints: tuple[str, ...]
    endpoints: tuple[str, ...]
    """Where it would be bought. A judge never waits for a purchase from endpoints other than its own."""
    unfit: frozenset[str] = frozenset()
    """Stored replies that this reader cannot read, as after a change of `scale`."""

    @property
    def key(self) -> str:
        return self.request + _short(self.fingerprints + self.endpoints)


@lru_cache(1024)
def _short(names: tuple[str, ...]) -> str:
    return content_hash(names)[:8]


class VerdictCache:
    """Looks orders up in batches. Used only on the event loop."""

    def __init__(self, fleet: LimitStore, verdicts: VerdictStore) -> None:
        self.following = 0
        """Questions that wait for an identical one, and so need no slot."""
        self._fleet, self._verdicts = fleet, verdicts
        self._waiting: dict[CacheKey, list[Turn]] = {}
        self._ours: set[CacheKey] = set()
        self._to_release: set[CacheKey] = set()
        self._news = asyncio.Event()
        self._looking: asyncio.Task[None] | None = None

    async def get_or_claim(self, order: CacheKey) -> Verdict | Lost | None:
        """None makes the caller the buyer, who must then call `finished`."""
        turn: Turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(order, []).append(turn)
        self._wake()
        try:
            return await turn
        except asyncio.CancelledError:
            if not turn.cancelled() and turn.result() is None:
                self.finished(order, None)
            raise

    def finished(self, order: CacheKey, end: Verdict | Lost | None) -> None:
        """Those who wait here share its end, or each would try the same question in turn."""
        if isinstance(verdict := end, Verdict):
            # Other workers may look only once it is in the database.
            loop = asyncio.get_running_loop()
            self._verdicts.keep(verdict, then=lambda: loop.call_soon_threadsafe(self._release, order))
        else:
            self._release(order)
        if end:
            self._hand_out(order, end)

    def _release(self, order: CacheKey) -> None:
        self._ours.discard(order)
        self._to_release.add(order)
        self._wake()

    def _wake(self) -> None:
        self._news.set()
        if self._looking is None:
            self._looking = asyncio.create_task(self._look_while_needed())

    async def _look_while_needed(self) -> None:
        while self._waiting or self._to_release:
            self._news.clear()
            released, self._to_release = self._to_release, set()
            orders = [order for order in self._waiting if order not in self._ours]
            try:
                if orders or released:
                    self._resolve(orders, *await asyncio.to_thread(self._look, released, orders))
            except Exception as error:
                expected = isinstance(error, LimitStoreUnreachable | StoreUnavailable)
                log.warning("cannot look for stored verdicts yet: %s", error, exc_info=not expected)
                self._to_release |= released
                await asyncio.sleep(1)
            with suppress(TimeoutError):
                async with asyncio.timeout(LOOK_AGAIN_SECONDS):
                    await self._news.wait()
        self._looking = None

    def _look(
        self, released: set[CacheKey], orders: Sequence[CacheKey]
    ) -> tuple[set[str], dict[CacheKey, Verdict]]:
        # Claim first: a buyer lets go only after storing, so what we then miss in the store is unbought.
        elsewhere = self._fleet.exchange([order.key for order in released], [order.key for order in orders])
        stored: dict[CacheKey, Verdict] = {}
        for fingerprints in {order.fingerprints for order in orders}:
            alike = [order for order in orders if order.fingerprints == fingerprints]
            found = self._verdicts.find([order.request for order in alike], fingerprints)
            stored |= {each: found[each.request] for each in alike if each.request in found}
        for order in [order for order, verdict in stored.items() if verdict.reply in order.unfit]:
            del stored[order]
            # Its replacement may have come from another of the judge's endpoints.
            for fingerprint in order.fingerprints:
                other = self._verdicts.find([order.request], [fingerprint]).get(order.request)
                if other and other.reply not in order.unfit:
                    stored.setdefault(order, other)
        return elsewhere, stored

    def _resolve(
        self, orders: Sequence[CacheKey], elsewhere: set[str], stored: dict[CacheKey, Verdict]
    ) -> None:
        for order in orders:
            turns = [turn for turn in self._waiting.pop(order, []) if not turn.done()]
            if turns and order not in stored and order.key not in elsewhere:
                self._ours.add(order)
                self._to_release.discard(order)
                turns.pop(0).set_result(None)
            elif order.key not in elsewhere:
                self._to_release.add(order)
            if turns:
                self._waiting[order] = turns
            if order in stored:
                self._hand_out(order, stored[order])
        bought = (order for order in self._waiting if order in self._ours or order.key in elsewhere)
        self.following = sum(len(self._waiting[order]) for order in bought)

    def _hand_out(self, order: CacheKey, end: Verdict | Lost) -> None:
        turns = self._waiting.pop(order, [])
        self.following = max(0, self.following - len(turns))
        for turn in turns:
            if not turn.done():
                turn.set_result(end)
