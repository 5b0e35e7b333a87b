"""One call to an OpenAI-compatible endpoint, within the endpoint's limits."""

import asyncio
import time
from dataclasses import dataclass
from typing import Any

import httpx

from pipeline.config.resources import Endpoint as EndpointConfig
from pipeline.errors import first_line
from pipeline.plain import digest


@dataclass(frozen=True)
class Reply:
    text: str
    cut_off: bool
    tokens: int | None
    latency: float


class Fault(Exception):
    def __init__(self, message: str, *, passing: bool = True, endpoint_out: bool = False) -> None:
        super().__init__(message)
        self.passing, self.endpoint_out = passing, endpoint_out


class Endpoint:
    def __init__(self, name: str, config: EndpointConfig, http: httpx.AsyncClient) -> None:
        self.name, self.config, self._http = name, config, http
        self.load = 0
        self.failing_since: float | None = None
        self._last_failure = 0.0
        self._key = config.api_key()
        self._slots = asyncio.Semaphore(config.max_concurrency)
        self._next_start = 0.0

    def fingerprint(self, params: dict[str, Any]) -> str:
        return f"{self.config.model}@{digest([self.config.model, self.config.version, params, 0])[:12]}"

    async def call(self, messages: list[dict[str, str]], params: dict[str, Any]) -> Reply:
        self.load += 1
        try:
            async with self._slots:
                await self._pace(sum(len(message["content"]) for message in messages) / 3)
                reply = await self._post({**params, "model": self.config.model, "messages": messages})
        except Fault as fault:
            if fault.passing:
                self._note_failure()
            raise
        finally:
            self.load -= 1
        self.failing_since = None
        return reply

    def _note_failure(self) -> None:
        # A long pause was not spent trying.
        if self.failing_since is None or time.monotonic() - self._last_failure > self.config.timeout + 60:
            self.failing_since = time.monotonic()
        self._last_failure = time.monotonic()

    async def _pace(self, tokens: float) -> None:
        config = self.config
        costs = [
            (1, config.requests_per_second),
            (60, config.requests_per_minute),
            (60 * tokens, config.tokens_per_minute),
        ]
        start = max(time.monotonic(), self._next_start)
        self._next_start = start + max((cost / limit for cost, limit in costs if limit), default=0)
        await asyncio.sleep(start - time.monotonic())

    async def _post(self, body: dict[str, Any]) -> Reply:
        started = time.monotonic()
        headers = {"authorization": f"Bearer {self._key}"} if self._key else {}
        try:
            async with asyncio.timeout(self.config.timeout):
                url = f"{self.config.url.rstrip('/')}/chat/completions"
                response = await self._http.post(url, json=body, headers=headers)
        except TimeoutError:
            raise Fault(f"{self.name} gave no reply within {self.config.timeout:g} s") from None
        except httpx.HTTPError as error:
            raise Fault(f"{self.name}: {first_line(error)}") from None
        status = response.status_code
        said = f"{self.name} answered {status}: {response.text.replace(self._key or '***', '***')[:200]}"
        if status != 200:
            raise Fault(
                said, passing=status in (408, 409, 429) or status >= 500, endpoint_out=status in (401, 404)
            )
        try:
            answer = response.json()
            choice = answer["choices"][0]
            tokens = (answer.get("usage") or {}).get("total_tokens")
            text = choice["message"].get("content") or ""
            return Reply(text, choice.get("finish_reason") == "length", tokens, time.monotonic() - started)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise Fault(said) from None
