"""One HTTP call to one endpoint, under one deadline."""

import asyncio
import json
import re
import time
from dataclasses import dataclass, replace
from typing import Any

import httpx

from rewardline._pipeline.common.counters import JUDGE_CALL_SECONDS, JUDGE_CALLS, JUDGE_TOKENS
from rewardline._pipeline.common.errors import first_line
from rewardline._pipeline.common.json_values import content_hash
from rewardline._pipeline.config.endpoints import Endpoint
from rewardline._pipeline.rollouts.token_estimates import request_tokens, rough_tokens
from rewardline._workers.endpoints import providers
from rewardline._workers.endpoints.errors import EndpointError, ErrorClass, error_in, sort_fault
from rewardline._workers.endpoints.http import HttpClient
from rewardline._workers.endpoints.providers import CallOptions, Messages, Reply
from rewardline._workers.endpoints.rate_headers import sustainable_rate

# Placeholders such as "x" or "anything" are no secret, and occur in ordinary text.
SHORTEST_KEY_IN_AN_ERROR, SHORTEST_KEY_IN_A_REPLY = 6, 16


@dataclass(frozen=True)
class Answer:
    """A reply, and what it took."""

    reply: Reply
    endpoint: "EndpointClient"
    tokens: int
    cost: float | None
    latency: float
    sustainable_rate: float | None


def fingerprint_of(config: Endpoint, style: CallOptions, sample: int) -> str:
    """All but the messages that shapes a reply. Only a service's address is part of it."""
    if style.service:
        return f"service@{content_hash([config.url, config.version, config.params])[:12]}"
    shape = [
        config.model,
        config.version,
        style.params | config.params,
        style.schema,
        style.logprobs,
        sample,
    ]
    return f"{config.model}@{content_hash(shape)[:12]}"


class EndpointClient:
    def __init__(self, name: str, config: Endpoint, http_client: HttpClient) -> None:
        self.name, self.config, self._http_client = name, config, http_client
        self._url = httpx.URL(providers.address(config))
        self._whole_url = httpx.URL(config.url)
        self._headers = httpx.Headers(providers.headers(config))
        self._keys = sorted([config.api_key(), *config.header_secrets().values()], key=len, reverse=True)

    def fingerprint(self, style: CallOptions, sample: int) -> str:
        return fingerprint_of(self.config, style, sample)

    @property
    def present(self) -> bool:
        """False while there is nothing to call, which is no fault: the work waits."""
        return True

    async def call(self, style: CallOptions, question: Any, sample: int = 0) -> Answer:
        """The question is chat messages, unless a subclass asks otherwise. A Fault names the endpoint."""
        try:
            return await self._call(style, question, sample)
        except EndpointError as fault:
            raise EndpointError(fault.sort, f"{self.name} {fault}", fault.wait) from None

    def _address(self) -> httpx.URL:
        return self._url

    def _body(self, style: CallOptions, question: Any, sample: int) -> dict[str, Any]:
        return providers.request_body(self.config, style, question, sample)

    def _reply(self, body: Any, question: Any) -> Reply:
        return _with_usage(providers.read_reply(self.config, body), question)

    async def _call(self, style: CallOptions, question: Any, sample: int) -> Answer:
        started = time.monotonic()
        sent = self.config.params | question if style.service else self._body(style, question, sample)
        content = json.dumps(sent).encode()
        url = self._whole_url if style.service else self._address()
        try:
            # httpx's own timeouts start again with every byte, and some servers send blank lines for minutes.
            async with asyncio.timeout(self.config.timeout):
                status, headers, text = await self._http_client.post(url, self._headers, content)
        except TimeoutError:
            JUDGE_CALLS.add(self.name, "timeout")
            raise EndpointError(
                ErrorClass.TIMEOUT, f"gave no reply within {self.config.timeout:g} s"
            ) from None
        except Exception as error:  # the transport lets some of aiohttp's own through
            JUDGE_CALLS.add(self.name, "unreachable")
            cause = re.sub(r" ssl:<.*?>", "", self._without_key(first_line(error)))
            raise EndpointError(ErrorClass.TRANSIENT, f"is out of reach ({cause})") from None

        JUDGE_CALLS.add(self.name, str(status))
        text = self._without_key(text, status == 200)
        if style.service and status == 200:  # an `error` beside a score may be the policy's
            reply = Reply(text)
        else:
            body = _parsed(text)
            if status != 200 or error_in(body):
                raise sort_fault(self.config.provider, status, headers, body, by_status=style.service)
            reply = self._reply(body, question)
        used, made = reply.input_tokens or 0, reply.output_tokens or 0
        price = self.config.price
        cost = price.of(used, reply.cached_tokens, made) if price else reply.cost
        spent = {"requests": 1, "tokens": used + made, "input-tokens": used, "output-tokens": made}
        latency = time.monotonic() - started
        JUDGE_TOKENS.add(self.name, amount=used + made)
        JUDGE_CALL_SECONDS.observe(latency, self.name)
        return Answer(reply, self, used + made, cost, latency, sustainable_rate(headers, spent))

    def _without_key(self, text: str, is_reply: bool = False) -> str:
        """Some servers repeat a key in their error, and errors are stored."""
        for key in self._keys:
            if len(key) >= (SHORTEST_KEY_IN_A_REPLY if is_reply else SHORTEST_KEY_IN_AN_ERROR):
                text = text.replace(key, "[key]").replace(key.replace("/", "\\/"), "[key]")
        return text


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _with_usage(reply: Reply, messages: Messages) -> Reply:
    """An endpoint that reports no usage must still count towards limits and budgets."""
    if reply.input_tokens is not None or reply.output_tokens is not None:
        return reply
    return replace(reply, input_tokens=request_tokens(messages), output_tokens=rough_tokens(reply.text))
