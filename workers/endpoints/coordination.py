"""What judge workers share: each endpoint's rate limits, and who has claimed which request.

On Redis it is shared by all workers. Those of an embedded stack, one for each setup, share it through files.
"""

import asyncio
import fcntl
import json
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cache
from hashlib import blake2b
from pathlib import Path
from typing import Protocol

import redis
import redis.asyncio

from rewardline._pipeline.broker.dispatch import is_embedded
from rewardline._pipeline.broker.redis_url import split_tls
from rewardline._pipeline.common.settings import Settings
from rewardline._pipeline.embedded.home import Home
from rewardline._workers.endpoints.shared_limits import GRANT_SECONDS, Grant, SharedLimits

LimitUpdate = Callable[[SharedLimits, float], Grant]


class LimitStoreUnreachable(Exception):
    pass


class LimitStore(Protocol):
    async def settle(self, endpoint: str, settlement: LimitUpdate) -> Grant:
        """Apply it to the shared limits, atomically and by the fleet's clock. It may be applied again."""

    def exchange(self, released: Collection[str], wanted: Sequence[str]) -> set[str]:
        """Release some requests and claim others. Returns those that another worker holds."""


def join_fleet(settings: Settings, worker: str) -> LimitStore:
    """A process outside the home's stack, such as `try`, keeps to the limits of that stack too."""
    home = Home(settings.home)
    broker_url = settings.broker_url or (home.read_plan().broker_url if home.is_running() else None)
    if not broker_url:
        return LocalLimitStore()
    return FileLimitStore(home.folder) if is_embedded(broker_url) else RedisLimitStore(broker_url, worker)


class LocalLimitStore:
    def __init__(self) -> None:
        self._limits_by_key: dict[str, SharedLimits] = defaultdict(SharedLimits)

    async def settle(self, endpoint: str, settlement: LimitUpdate) -> Grant:
        return settlement(self._limits_by_key[endpoint], time.monotonic())

    def exchange(self, released: Collection[str], wanted: Sequence[str]) -> set[str]:
        return set()


class FileLimitStore:
    """The kernel releases a dead worker's locks, and so its claims."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._claims = self._open("claims")
        self._ledger = cache(self._open)

    def _open(self, name: str) -> int:
        return os.open(self._folder / f"{name}.limits", os.O_RDWR | os.O_CREAT, 0o600)

    async def settle(self, endpoint: str, settlement: LimitUpdate) -> Grant:
        file = self._ledger(endpoint)
        while not _lock(file, 0):
            await asyncio.sleep(0.001)
        try:
            # One write replaces it. What follows the first line is left from a longer one.
            before = os.pread(file, 2**20, 0).partition(b"\n")[0]
            shared_limits = SharedLimits.from_dict(json.loads(before)) if before else SharedLimits()
            grant = settlement(shared_limits, time.monotonic())
            os.pwrite(file, json.dumps(shared_limits.to_dict()).encode() + b"\n", 0)
            return grant
        except OSError as error:
            raise LimitStoreUnreachable(str(error)) from None
        finally:
            fcntl.lockf(file, fcntl.LOCK_UN, 1, 0)

    def exchange(self, released: Collection[str], wanted: Sequence[str]) -> set[str]:
        for key in released:
            fcntl.lockf(self._claims, fcntl.LOCK_UN, 1, _byte_of(key))
        return {key for key in wanted if not _lock(self._claims, _byte_of(key))}


def _byte_of(key: str) -> int:
    return int.from_bytes(blake2b(key.encode(), digest_size=7).digest())


def _lock(file: int, byte: int) -> bool:
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
    except (BlockingIOError, PermissionError):
        return False
    return True


_READ = "return {redis.call('GET', KEYS[1]) or '', redis.call('TIME')}"
_SWAP = """
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[2], 'EX', 86400)
return 1
"""
# A claim lasts as long as its worker lives. Its own expiry only clears away what the dead leave.
_EXCHANGE = """
local me, taken = ARGV[1], {}
redis.call('SET', 'rewardline:alive:' .. me, 1, 'EX', ARGV[2])
for _, key in ipairs(cjson.decode(ARGV[3])) do
    key = 'rewardline:buying:' .. key
    if redis.call('GET', key) == me then redis.call('DEL', key) end
end
for _, key in ipairs(cjson.decode(ARGV[4])) do
    local holder = redis.call('GET', 'rewardline:buying:' .. key)
    if holder and holder ~= me and redis.call('EXISTS', 'rewardline:alive:' .. holder) == 1 then
        taken[#taken + 1] = key
    else
        redis.call('SET', 'rewardline:buying:' .. key, me, 'EX', 3600)
    end
end
return taken
"""


class RedisLimitStore:
    def __init__(self, broker_url: str, worker: str) -> None:
        url, options = split_tls(broker_url)
        url = url.replace("redis+socket://", "unix://", 1).replace("virtual_host=", "db=")
        options.update(decode_responses=True, socket_timeout=3, socket_connect_timeout=3)
        on_loop = redis.asyncio.Redis.from_url(url, **options)
        self._read, self._swap = on_loop.register_script(_READ), on_loop.register_script(_SWAP)
        self._exchange = redis.Redis.from_url(url, **options).register_script(_EXCHANGE)
        self._worker = worker
        threading.Thread(target=self._stay_alive, name="alive", daemon=True).start()

    async def settle(self, endpoint: str, settlement: LimitUpdate) -> Grant:
        key = f"rewardline:ledger:1:{endpoint}"  # a new layout of SharedLimits needs a new number
        try:
            while True:
                before, (seconds, microseconds) = await self._read([key])
                shared_limits = SharedLimits.from_dict(json.loads(before)) if before else SharedLimits()
                grant = settlement(shared_limits, int(seconds) + int(microseconds) / 1e6)
                if await self._swap([key], [before, json.dumps(shared_limits.to_dict())]):
                    return grant
        except (redis.RedisError, OSError) as error:
            raise LimitStoreUnreachable(str(error)) from None

    def exchange(self, released: Collection[str], wanted: Sequence[str]) -> set[str]:
        try:
            return set(
                self._exchange(
                    [], [self._worker, GRANT_SECONDS, json.dumps(list(released)), json.dumps(wanted)]
                )
            )
        except (redis.RedisError, OSError) as error:
            raise LimitStoreUnreachable(str(error)) from None

    def _stay_alive(self) -> None:
        while True:
            time.sleep(1)
            with suppress(LimitStoreUnreachable):
                self.exchange([], [])
