"""One asyncio loop, one pooled client and one router, under Celery's threads."""

import asyncio
import secrets
import threading
from collections.abc import Callable, Collection, Mapping
from typing import Any

import httpx
from httpx_aiohttp import HttpxAiohttpClient

from pipeline.config.resources import Endpoint as EndpointConfig
from pipeline.settings import Settings
from workers.judge.endpoint import Endpoint
from workers.judge.faults import Fault
from workers.judge.fleet import join_fleet
from workers.judge.providers import Style
from workers.judge.quota import Quota
from workers.judge.route import Route
from workers.judge.router import Line, Router
from workers.scorer import Finding

MakeEndpoint = Callable[[str, EndpointConfig, httpx.AsyncClient], Endpoint]


class Switchboard:
    def __init__(self, endpoints: Mapping[str, EndpointConfig], make: MakeEndpoint) -> None:
        # On aiohttp's transport: httpx's own spends CPU in proportion to the calls in flight.
        http = HttpxAiohttpClient(limits=httpx.Limits(max_connections=None, keepalive_expiry=4), timeout=None)
        worker = secrets.token_hex(8)
        self.fleet = join_fleet(Settings.from_environment().broker_url, worker)
        self.router = Router()
        self.loop = asyncio.new_event_loop()
        self._routes = {
            name: Route(make(name, each, http), Quota(name, each, self.fleet, worker))
            for name, each in endpoints.items()
        }
        threading.Thread(target=self.loop.run_forever, name="calls", daemon=True).start()

    def line(self, endpoints: list[str], style: Style, give_up_after: float) -> Line:
        return self.router.line(
            [self._routes[name] for name in dict.fromkeys(endpoints)], style, give_up_after
        )

    def trial(self, endpoints: Collection[str], question: Any) -> list[Finding]:
        calls = [_try(self._routes[name].endpoint, question) for name in endpoints]
        return [
            call.result() for call in [asyncio.run_coroutine_threadsafe(call, self.loop) for call in calls]
        ]


async def _try(endpoint: Endpoint, question: Any) -> Finding:
    key = f"endpoints.{endpoint.name}"
    try:
        answer = await endpoint.call(Style(), question)
    except Fault as fault:
        return key, str(fault), False
    return key, f"{endpoint.config.model} answered in {answer.latency:.2f} s", True
