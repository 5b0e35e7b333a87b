"""A reward model that vLLM or SGLang serves elsewhere, called under the limits and retries of judges."""

import asyncio
import json
from collections.abc import Sequence
from typing import Any

import httpx

from rewardline._gpu_workers.inputs.encoding import Encoded
from rewardline._gpu_workers.runner import Computed, Logits
from rewardline._gpu_workers.vllm_engine.classify_api import Server, classify_body, classify_url, read_logits
from rewardline._pipeline.config.endpoints import Endpoint
from rewardline._pipeline.rollouts.types import Failure
from rewardline._workers.endpoints.endpoint import EndpointClient
from rewardline._workers.endpoints.errors import EndpointError, ErrorClass
from rewardline._workers.endpoints.http import HttpClient
from rewardline._workers.endpoints.pool import EndpointPool
from rewardline._workers.endpoints.providers import CallOptions, Reply
from rewardline._workers.endpoints.retry import Caller, RetriedCall
from rewardline._workers.runtime.interface import Job, Postponed


class ClassifyEndpoint(EndpointClient):
    """It is sent tokens, so that the template and the truncation are ours, as on the other engines."""

    def __init__(self, name: str, config: Endpoint, http_client: HttpClient, server: Server) -> None:
        super().__init__(name, config, http_client)
        self._server = server
        self._url = httpx.URL(classify_url(config.url))

    def _body(self, style: CallOptions, question: Any, sample: int) -> dict[str, Any]:
        return classify_body(self._server, self.config.model, [question]) | self.config.params

    def _reply(self, body: Any, question: Any) -> Reply:
        try:
            [logits] = read_logits(self._server, body, 1)
        except ValueError as error:
            raise EndpointError(ErrorClass.TRANSIENT, f"sent no logits ({error})") from None
        return Reply(json.dumps(logits), input_tokens=len(question.ids), output_tokens=0)


class ServedRunner:
    def __init__(self, endpoint_pool: EndpointPool, endpoints: list[str], give_up_after: float) -> None:
        self._loop = endpoint_pool.loop
        self._line = endpoint_pool.line(endpoints, CallOptions(), give_up_after)
        self._caller = Caller(endpoint_pool.router, self._line, hedge=True)

    def room(self, held: int) -> int:
        return self._line.room(held)

    def run(self, inputs: Sequence[tuple[Job, Encoded]]) -> list[Computed]:
        return [
            asyncio.run_coroutine_threadsafe(self._ask(job, encoded), self._loop) for job, encoded in inputs
        ]

    async def _ask(self, job: Job, encoded: Encoded) -> Logits | Failure | Postponed:
        asking = RetriedCall(
            encoded, len(encoded.ids), lambda reply: json.loads(reply.text), rounds_lost=job.postponements
        )
        end = await self._caller.ask(asking)
        return Logits(end[1], end[0].latency) if isinstance(end, tuple) else end
