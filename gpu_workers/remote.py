"""A reward model that vLLM or SGLang serves elsewhere, called under the limits and retries of judges."""

import asyncio
import json
from collections.abc import Sequence
from typing import Any

import httpx

from rewardline._gpu_workers.inputs.encoding import Encoded
from rewardline._gpu_workers.runner import Computed, Logits
from rewardline._gpu_workers.vllm_engine.classify_api import Server, classify_body, classify_url, read_logits
from rewardline._pipeline.config.endpoints import Endpoint as EndpointConfig
from rewardline._pipeline.rollouts.types import Failure
from rewardline._workers.endpoints.endpoint import Endpoint
from rewardline._workers.endpoints.errors import Fault, Sort
from rewardline._workers.endpoints.http import Wire
from rewardline._workers.endpoints.pool import Switchboard
from rewardline._workers.endpoints.providers import Reply, Style
from rewardline._workers.endpoints.retry import Asking, Caller
from rewardline._workers.runtime.interface import Job, Postponed


class ClassifyEndpoint(Endpoint):
    """It is sent tokens, so that the template and the truncation are ours, as on the other engines."""

    def __init__(self, name: str, config: EndpointConfig, wire: Wire, server: Server) -> None:
        super().__init__(name, config, wire)
        self._server = server
        self._url = httpx.URL(classify_url(config.url))

    def _body(self, style: Style, question: Any, sample: int) -> dict[str, Any]:
        return classify_body(self._server, self.config.model, [question]) | self.config.params

    def _reply(self, body: Any, question: Any) -> Reply:
        try:
            [logits] = read_logits(self._server, body, 1)
        except ValueError as error:
            raise Fault(Sort.PASSING, f"sent no logits ({error})") from None
        return Reply(json.dumps(logits), input_tokens=len(question.ids), output_tokens=0)


class ServedRunner:
    def __init__(self, switchboard: Switchboard, endpoints: list[str], give_up_after: float) -> None:
        self._loop = switchboard.loop
        self._line = switchboard.line(endpoints, Style(), give_up_after)
        self._caller = Caller(switchboard.router, self._line, hedge=True)

    def room(self, held: int) -> int:
        return self._line.room(held)

    def run(self, inputs: Sequence[tuple[Job, Encoded]]) -> list[Computed]:
        return [
            asyncio.run_coroutine_threadsafe(self._ask(job, encoded), self._loop) for job, encoded in inputs
        ]

    async def _ask(self, job: Job, encoded: Encoded) -> Logits | Failure | Postponed:
        asking = Asking(
            encoded, len(encoded.ids), lambda reply: json.loads(reply.text), rounds_lost=job.postponements
        )
        end = await self._caller.ask(asking)
        return Logits(end[1], end[0].latency) if isinstance(end, tuple) else end
