"""One asyncio loop, one pooled client and one router, under Celery's threads."""

import asyncio
import secrets
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import InvalidStateError
from contextlib import suppress
from typing import Any

import uvloop

from rewardline._pipeline.common.settings import Settings
from rewardline._pipeline.config.endpoints import Endpoint
from rewardline._workers.endpoints.coordination import join_fleet
from rewardline._workers.endpoints.endpoint import EndpointClient
from rewardline._workers.endpoints.http import HttpClient
from rewardline._workers.endpoints.local_limits import Quota
from rewardline._workers.endpoints.providers import CallOptions
from rewardline._workers.endpoints.route import Route
from rewardline._workers.endpoints.router import RequestQueue, Router
from rewardline._workers.endpoints.trials import Trial
from rewardline._workers.runtime.interface import Finding, ScoreFuture, resolve

MakeEndpoint = Callable[[str, Endpoint, HttpClient], EndpointClient]
Work = Callable[[], Awaitable[Any]]


class EndpointPool:
    def __init__(self, endpoints: Mapping[str, Endpoint], make: MakeEndpoint) -> None:
        self._http_client = http_client = HttpClient()
        worker = secrets.token_hex(8)
        self.fleet = join_fleet(Settings.from_environment(), worker)
        self.router = Router()
        self.loop = uvloop.new_event_loop()
        self._tasks: dict[ScoreFuture, asyncio.Task[None]] = {}
        first = {(each.url, each.model): name for name, each in sorted(endpoints.items(), reverse=True)}
        self._routes = {
            name: Route(
                make(name, each, http_client),
                Quota(name, each, self.fleet, worker, first[each.url, each.model] != name),
            )
            for name, each in endpoints.items()
        }
        threading.Thread(target=self.loop.run_forever, name="calls", daemon=True).start()

    def line(self, endpoints: list[str], style: CallOptions, give_up_after: float) -> RequestQueue:
        return self.router.line(
            [self._routes[name] for name in dict.fromkeys(endpoints)], style, give_up_after
        )

    def start(self, jobs: Sequence[Work]) -> list[ScoreFuture]:
        """From any thread. As run_coroutine_threadsafe for each, but the loop is woken only once."""
        pendings = [ScoreFuture() for _ in jobs]
        self.loop.call_soon_threadsafe(self._start, jobs, pendings)
        return pendings

    def _start(self, jobs: Sequence[Work], pendings: list[ScoreFuture]) -> None:
        for job, pending in zip(jobs, pendings, strict=True):
            if not pending.cancelled():
                self._tasks[pending] = self.loop.create_task(self._run(job, pending))
                pending.add_done_callback(self._forget)

    async def _run(self, job: Work, pending: ScoreFuture) -> None:
        try:
            resolve(pending, await job())
        except Exception as error:
            with suppress(InvalidStateError):
                pending.set_exception(error)

    def _forget(self, pending: ScoreFuture) -> None:
        task = self._tasks.pop(pending)
        if pending.cancelled():
            self.loop.call_soon_threadsafe(task.cancel)

    def check(self, trials: Sequence[Trial]) -> list[Finding]:
        """For `check`, which ends the process, so the connections are closed afterwards."""

        async def try_all() -> list[Finding]:
            try:
                return await asyncio.gather(
                    *(each.run(self._routes[each.endpoint].endpoint) for each in trials)
                )
            finally:
                await self._http_client.close()

        return asyncio.run_coroutine_threadsafe(try_all(), self.loop).result()
