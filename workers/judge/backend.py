"""The judge worker: one asyncio loop and one pooled client under Celery's threads."""

import asyncio
import threading

import httpx
from httpx_aiohttp import AiohttpTransport

from pipeline.config.components import Component, Judge
from pipeline.config.schema import Config
from workers.judge.endpoint import Endpoint, Fault
from workers.judge.scorer import JudgeScorer
from workers.scorer import Scorer, VerdictStore


class Judges:
    def __init__(self, config: Config) -> None:
        config.require_api_keys()
        # httpx's own transport spends CPU in proportion to the calls in flight.
        transport = AiohttpTransport(limits=httpx.Limits(max_connections=None, keepalive_expiry=4))
        http = httpx.AsyncClient(transport=transport, timeout=None)
        self._endpoints = {
            name: Endpoint(name, each, http) for name, each in config.sections.endpoints.items()
        }
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="judge", daemon=True).start()

    def scorer(self, name: str, component: Component, verdicts: VerdictStore) -> Scorer:
        assert isinstance(component, Judge)
        return JudgeScorer(
            component, [self._endpoints[each] for each in component.endpoints], verdicts, self._loop
        )

    def trial(self) -> list[tuple[str, str, bool]]:
        calls = [
            asyncio.run_coroutine_threadsafe(_try(each), self._loop) for each in self._endpoints.values()
        ]
        return [call.result() for call in calls]


async def _try(endpoint: Endpoint) -> tuple[str, str, bool]:
    try:
        reply = await endpoint.call([{"role": "user", "content": "Reply with the one word: ready"}], {})
    except Fault as fault:
        return f"endpoints.{endpoint.name}", str(fault), False
    return f"endpoints.{endpoint.name}", f"{endpoint.config.model} answered in {reply.latency:.2f} s", True
