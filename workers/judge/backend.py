"""One asyncio loop and one pooled client under Celery's threads."""

import asyncio
import secrets
import threading

import httpx
from httpx_aiohttp import HttpxAiohttpClient

from pipeline.config.components import Component
from pipeline.config.judge import Judge
from pipeline.config.schema import Config
from pipeline.settings import Settings
from workers.judge.endpoint import Endpoint
from workers.judge.faults import Fault
from workers.judge.fleet import join_fleet
from workers.judge.providers import Style
from workers.judge.purchases import Purchases
from workers.judge.quota import Quota
from workers.judge.route import Route
from workers.judge.router import Router
from workers.judge.scorer import JudgeScorer
from workers.scorer import Scorer, VerdictStore


class Judges:
    def __init__(self, config: Config) -> None:
        config.require_api_keys()
        # On aiohttp's transport: httpx's own spends CPU in proportion to the calls in flight.
        http = HttpxAiohttpClient(limits=httpx.Limits(max_connections=None, keepalive_expiry=4), timeout=None)
        worker = secrets.token_hex(8)
        self._fleet = join_fleet(Settings.from_environment().broker_url, worker)
        self._routes = {
            name: Route(Endpoint(name, each, http), Quota(name, each, self._fleet, worker))
            for name, each in config.sections.endpoints.items()
        }
        self._router = Router()
        self._purchases: Purchases | None = None
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="judge", daemon=True).start()

    def scorer(self, name: str, component: Component, verdicts: VerdictStore) -> Scorer:
        assert isinstance(component, Judge)
        self._purchases = self._purchases or Purchases(self._fleet, verdicts)
        routes = [self._routes[each] for each in dict.fromkeys(component.endpoints)]
        return JudgeScorer(name, component, routes, self._router, self._purchases, verdicts, self._loop)

    def trial(self) -> list[tuple[str, str, bool]]:
        calls = [
            asyncio.run_coroutine_threadsafe(_try(each.endpoint), self._loop)
            for each in self._routes.values()
        ]
        return [call.result() for call in calls]


async def _try(endpoint: Endpoint) -> tuple[str, str, bool]:
    key = f"endpoints.{endpoint.name}"
    try:
        answer = await endpoint.call(Style(), [{"role": "user", "content": "Reply with the one word: ready"}])
    except Fault as fault:
        return key, str(fault), False
    return key, f"{endpoint.config.model} answered in {answer.latency:.2f} s", True
