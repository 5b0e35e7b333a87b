"""A request that is sent again joins the work of its first attempt.

Siblings often have the same text, so equal requests are not retries by that alone. A retry has the same
`Idempotency-Key`, or follows an equal request whose caller hung up.
"""

import asyncio
import hashlib
import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from fastapi import Request

from rewardline._pipeline.common.errors import RewardlineError

T = TypeVar("T")

KEPT_SECONDS = 900
MOST_KEPT = 20_000
# A retry can arrive before its first attempt's hang-up has been seen.
HANG_UP_SECONDS = 0.05


class IdempotencyCache:
    def __init__(self) -> None:
        self._kept: OrderedDict[bytes, tuple[float, list[asyncio.Task[Any]]]] = OrderedDict()
        self._awaited: Counter[bytes] = Counter()

    async def once(self, request: Request, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """The work goes on if the caller hangs up. Work that raised is done anew."""
        named = request.headers.get("idempotency-key")
        # A keyed retry may ask for another `wait`.
        query = [pair for pair in request.scope["query_string"].split(b"&") if not pair.startswith(b"wait=")]
        digest = hashlib.sha256(repr((request.scope["path"], query, named)).encode())
        digest.update(await request.body())
        key = digest.digest()
        if key in self._awaited:
            await asyncio.sleep(HANG_UP_SECONDS)
        task: asyncio.Task[T] = self._take(key) or asyncio.create_task(work())
        task.add_done_callback(_has_failed)  # looking at an exception keeps asyncio from logging it
        if named:
            self._keep(key, task)
            return await asyncio.shield(task)
        hung_up = asyncio.ensure_future(request.receive())  # the body has been read, so nothing else comes
        self._awaited[key] += 1
        try:
            await asyncio.wait([task, hung_up], return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._awaited[key] -= 1
            if not self._awaited[key]:
                del self._awaited[key]
        if hung_up.cancel():
            return task.result()
        self._keep(key, task)
        raise RewardlineError("the caller hung up before its answer; the work goes on, for a retry to join")

    def _take(self, key: bytes) -> asyncio.Task[Any] | None:
        until, tasks = self._kept.get(key, (0, []))
        while tasks and time.monotonic() < until:
            if not _has_failed(task := tasks.pop()):
                return task
        return None

    def _keep(self, key: bytes, task: asyncio.Task[Any]) -> None:
        now = time.monotonic()
        until, others = self._kept.pop(key, (0, []))
        self._kept[key] = now + KEPT_SECONDS, [*(others if now < until else []), task]
        while len(self._kept) > MOST_KEPT or next(iter(self._kept.values()))[0] < now:
            self._kept.popitem(last=False)


def _has_failed(task: asyncio.Task[Any]) -> bool:
    return task.done() and (task.cancelled() or task.exception() is not None)
