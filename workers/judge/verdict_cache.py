"""A request is answered from the cache, waits for an identical one in flight, or is ours to make."""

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
    """A call that failed, and who was making it."""

    failure: Failure
    caller: object


AwaitedVerdict = asyncio.Future[Verdict | Lost | None]


class CacheKey(NamedTuple):
    """A request, and the fingerprints under which a verdict will do."""

    request: str
    fingerprints: tuple[str, ...]
    endpoints: tuple[str, ...]
    """Where it would be sent. A judge never waits for a call to endpoints other than its own."""
    unfit: frozenset[str] = frozenset()
    """Stored replies that this reader cannot read, as after a change of `scale`."""

    @property
    def key(self) -> str:
        return self.request + _short(self.fingerprints + self.endpoints)


@lru_cache(1024)
def _short(names: tuple[str, ...]) -> str:
    return content_hash(names)[:8]


class VerdictCache:
    """Looks requests up in batches. Used only on the event loop."""

    def __init__(self, fleet: LimitStore, verdicts: VerdictStore) -> None:
        self.following = 0
        """Questions that wait for an identical one, and so need no slot."""
        self._fleet, self._verdicts = fleet, verdicts
        self._waiting: dict[CacheKey, list[AwaitedVerdict]] = {}
        self._ours: set[CacheKey] = set()
        self._to_release: set[CacheKey] = set()
        self._news = asyncio.Event()
        self._looking: asyncio.Task[None] | None = None

    async def get_or_claim(self, entry: CacheKey) -> Verdict | Lost | None:
        """None means that the caller has the claim, and must make the call and then call `finished`."""
        waiter: AwaitedVerdict = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(entry, []).append(waiter)
        self._wake()
        try:
            return await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled() and waiter.result() is None:
                self.finished(entry, None)
            raise

    def finished(self, entry: CacheKey, end: Verdict | Lost | None) -> None:
        """Those who wait here share its end, or each would try the same question in turn."""
        if isinstance(verdict := end, Verdict):
            # Other workers may look only once it is in the database.
            loop = asyncio.get_running_loop()
            self._verdicts.keep(verdict, then=lambda: loop.call_soon_threadsafe(self._release, entry))
        else:
            self._release(entry)
        if end:
            self._hand_out(entry, end)

    def _release(self, entry: CacheKey) -> None:
        self._ours.discard(entry)
        self._to_release.add(entry)
        self._wake()

    def _wake(self) -> None:
        self._news.set()
        if self._looking is None:
            self._looking = asyncio.create_task(self._look_while_needed())

    async def _look_while_needed(self) -> None:
        while self._waiting or self._to_release:
            self._news.clear()
            released, self._to_release = self._to_release, set()
            entries = [entry for entry in self._waiting if entry not in self._ours]
            try:
                if entries or released:
                    self._resolve(entries, *await asyncio.to_thread(self._look, released, entries))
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
        self, released: set[CacheKey], entries: Sequence[CacheKey]
    ) -> tuple[set[str], dict[CacheKey, Verdict]]:
        # Claim first: a claim is released only after storing, so what the store then lacks has no verdict.
        elsewhere = self._fleet.exchange([entry.key for entry in released], [entry.key for entry in entries])
        stored: dict[CacheKey, Verdict] = {}
        for fingerprints in {entry.fingerprints for entry in entries}:
            alike = [entry for entry in entries if entry.fingerprints == fingerprints]
            found = self._verdicts.find([entry.request for entry in alike], fingerprints)
            stored |= {each: found[each.request] for each in alike if each.request in found}
        for entry in [entry for entry, verdict in stored.items() if verdict.reply in entry.unfit]:
            del stored[entry]
            # Its replacement may have come from another of the judge's endpoints.
            for fingerprint in entry.fingerprints:
                other = self._verdicts.find([entry.request], [fingerprint]).get(entry.request)
                if other and other.reply not in entry.unfit:
                    stored.setdefault(entry, other)
        return elsewhere, stored

    def _resolve(
        self, entries: Sequence[CacheKey], elsewhere: set[str], stored: dict[CacheKey, Verdict]
    ) -> None:
        for entry in entries:
            waiters = [waiter for waiter in self._waiting.pop(entry, []) if not waiter.done()]
            if waiters and entry not in stored and entry.key not in elsewhere:
                self._ours.add(entry)
                self._to_release.discard(entry)
                waiters.pop(0).set_result(None)
            elif entry.key not in elsewhere:
                self._to_release.add(entry)
            if waiters:
                self._waiting[entry] = waiters
            if entry in stored:
                self._hand_out(entry, stored[entry])
        in_flight = (entry for entry in self._waiting if entry in self._ours or entry.key in elsewhere)
        self.following = sum(len(self._waiting[entry]) for entry in in_flight)

    def _hand_out(self, entry: CacheKey, end: Verdict | Lost) -> None:
        waiters = self._waiting.pop(entry, [])
        self.following = max(0, self.following - len(waiters))
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(end)
