"""One endpoint as the router sees it: its quota, its breaker, and what each call teaches them."""

import math
from dataclasses import dataclass

from rewardline._workers.endpoints.circuit_breaker import CircuitBreaker
from rewardline._workers.endpoints.endpoint import Answer, EndpointClient
from rewardline._workers.endpoints.errors import EndpointError, ErrorClass
from rewardline._workers.endpoints.local_limits import Quota
from rewardline._workers.endpoints.providers import CallOptions, token_cap

USUAL_REPLY_TOKENS = 200


class Route:
    def __init__(self, endpoint: EndpointClient, quota: Quota) -> None:
        self.endpoint, self.quota, self.breaker = endpoint, quota, CircuitBreaker()
        self.weight = endpoint.config.weight
        self.answers = 0
        self.awaits_grant = False
        self.usual_seconds: float | None = None
        self._input_ratio, self._reply_tokens = 1.0, float(USUAL_REPLY_TOKENS)

    def resting(self, now: float) -> bool:
        return self.breaker.open or self.quota.paused_until > now

    def hopeless(self, now: float, give_up_after: float) -> bool:
        since = self.quota.failing_since
        return self.breaker.out or (since is not None and now - since >= give_up_after)

    def capacity(self) -> int:
        """About how many calls it keeps busy, in flight or about to start."""
        config = self.endpoint.config
        rate = min(filter(None, [config.stated_rate, self.quota.rate]), default=math.inf)
        return math.ceil(min(config.slots_of_a_worker, rate * ((self.usual_seconds or 10) + 1)))

    def expected_tokens(self, prompt_tokens: int, style: CallOptions) -> float:
        return self._charged(prompt_tokens * self._input_ratio, self._reply_tokens, style)

    def take(self, prompt_tokens: int, style: CallOptions) -> "Permit":
        tokens = self.expected_tokens(prompt_tokens, style)
        self.quota.take(tokens)
        return Permit(self, self.breaker.take(), prompt_tokens, tokens, style)

    def ended(self, permit: "Permit", end: Answer | EndpointError | None) -> None:
        """None if the call was abandoned, which says nothing of the endpoint."""
        name, used = self.endpoint.name, permit.tokens
        if end is None:
            self.breaker.abandoned(permit.number)
        elif isinstance(end, Answer):
            used = self._charged(end.reply.input_tokens or 0, end.reply.output_tokens or 0, permit.style)
            self._learn(permit, end)
            self.breaker.answered(permit.number, name)
            self.quota.answered(end.sustainable_rate)
        else:
            used = used if end.sort is ErrorClass.TIMEOUT else 0
            if end.sort is not ErrorClass.BAD_REQUEST:
                self.quota.failed(end)
            if end.sort in (ErrorClass.BAD_REQUEST, ErrorClass.OVERLOAD):
                self.breaker.answered(permit.number, name)
            else:
                self.breaker.failed(permit.number, end)
        self.quota.give_back(used - permit.tokens)

    def _charged(self, prompt: float, reply: float, style: CallOptions) -> float:
        """What counts against the limit. Two providers charge for the cap, whatever is generated."""
        config = self.endpoint.config
        cap = token_cap(config.params) or token_cap(style.params) or 0
        reply = min(reply, cap) if cap else reply
        if config.provider == "azure":
            return prompt + max(reply, cap)
        return max(prompt + reply, cap if config.provider == "openai" else 0)

    def _learn(self, permit: "Permit", answer: Answer) -> None:
        self.answers += 1
        pull = max(0.05, 1 / self.answers)
        self._input_ratio += pull * (
            (answer.reply.input_tokens or 0) / permit.prompt_tokens - self._input_ratio
        )
        self._reply_tokens += pull * ((answer.reply.output_tokens or 0) - self._reply_tokens)
        usual = self.usual_seconds or 0
        self.usual_seconds = usual + pull * (answer.latency - usual)


@dataclass(frozen=True)
class Permit:
    """Leave for one call."""

    route: Route
    number: int
    prompt_tokens: int
    tokens: float
    style: CallOptions
