"""Endpoints, models and functions: what only workers may resolve."""

import os
import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import parse_qsl, urlsplit

from pydantic import AfterValidator, Field, model_validator

from rewardline._pipeline.common.sections import KeyProblem, Params, Seconds, Section, added

_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}")


def _url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("should start with http:// or https:// and a host")
    if parts.username or parts.password:
        raise ValueError("may not hold a password; name a variable in `api_key_env`")
    if any(re.search("key|token|secret", name, re.IGNORECASE) for name, _ in parse_qsl(parts.query)):
        raise ValueError("may not hold a key; name a variable in `api_key_env`")
    return url


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*(\[\d+\])?", name):
        raise ValueError("should be the name of an environment variable, not the key itself")
    return name


def _function(target: str) -> str:
    if not re.fullmatch(r".+:[^\W\d][\w.]*", target):
        raise ValueError("should look like my_rewards.py:name or package.module:name")
    return target


KeyVariable = Annotated[str, AfterValidator(_variable)]
FunctionTarget = Annotated[str, AfterValidator(_function)]


def _headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not re.fullmatch(r"[\w.-]+", name, re.ASCII) or not (value.isascii() and value.isprintable()):
            raise KeyProblem([name], "a header is one line of ASCII, with no space or colon in its name")
        if name.lower() in ("host", "content-length", "content-type", "transfer-encoding", "accept-encoding"):
            raise KeyProblem([name], "is set by rewardline")
        secret = re.search(r"(?:auth|authorization|key|token|secret|password|cookie)$", name, re.IGNORECASE)
        if "$" in _VARIABLE.sub("", value) or (secret and not _VARIABLE.search(value)):
            raise KeyProblem([name], "should take its secret from the environment, written as ${NAME}")
    return headers


Provider = Literal["compatible", "openai", "azure", "anthropic", "dashscope", "deepseek", "openrouter"]

_PROVIDER_BY_DOMAIN: dict[str, Provider] = {
    "openai.com": "openai",
    "azure.com": "azure",
    "anthropic.com": "anthropic",
    "aliyuncs.com": "dashscope",
    "deepseek.com": "deepseek",
    "openrouter.ai": "openrouter",
}


def _provider_at(given: dict[str, Any]) -> Provider:
    domain = ".".join((urlsplit(given.get("url", "")).hostname or "").split(".")[-2:])
    return _PROVIDER_BY_DOMAIN.get(domain, "compatible")


class Price(Section):
    """For a million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached_input: float | None = added(None, ge=0)

    def of(self, used: int, cached: int, made: int) -> float:
        """`cached` of the `used` input tokens were read from the provider's cache."""
        saving = 0 if self.cached_input is None else min(cached, used) * (self.input - self.cached_input)
        return (used * self.input - saving + made * self.output) / 1e6


class Budget(Section):
    tokens: int | None = Field(None, gt=0, lt=2**63)
    cost: float | None = Field(None, gt=0)

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if self.tokens is None and self.cost is None:
            raise ValueError("needs `tokens`, `cost` or both")
        return self


class Endpoint(Section):
    url: Annotated[str, AfterValidator(_url)]
    model: str = ""
    """Empty for a service that only `http` components call."""
    provider: Provider = Field(default_factory=_provider_at)
    params: Params = {}
    price: Price | None = None
    api_key_env: KeyVariable | None = None
    headers: Annotated[dict[str, str], AfterValidator(_headers)] = added({})
    version: str | None = None
    weight: float = Field(1, gt=0)
    requests_per_second: float | None = Field(None, gt=0)
    requests_per_minute: float | None = Field(None, gt=0)
    tokens_per_minute: float | None = Field(None, gt=0)
    max_concurrency: int = Field(64, gt=0)
    max_concurrency_per_worker: int | None = Field(None, gt=0)
    timeout: Seconds = 300

    @property
    def stated_rate(self) -> float | None:
        """Calls a second. Providers enforce a minute's limit over seconds, so it is spread evenly."""
        by_minute = self.requests_per_minute and self.requests_per_minute / 60
        return min(filter(None, [self.requests_per_second, by_minute]), default=None)

    @property
    def slots_of_a_worker(self) -> int:
        return min(self.max_concurrency, self.max_concurrency_per_worker or self.max_concurrency)

    def header_secrets(self) -> dict[str, str]:
        """By variable. One that is not set is empty."""
        names = _VARIABLE.findall(" ".join(self.headers.values()))
        return {name: os.environ.get(name, "").strip() for name in names}

    def filled_headers(self) -> dict[str, str]:
        secrets = self.header_secrets()
        return {
            name.lower(): _VARIABLE.sub(lambda found: secrets[found[1]], value).strip()
            for name, value in self.headers.items()
        }

    def api_key(self) -> str:
        """`NAME[1]` is the second of the keys that the variable holds, with commas between them."""
        name, _, index = (self.api_key_env or "").removesuffix("]").partition("[")
        value = os.environ.get(name, "") if name else ""
        keys = [key.strip() for key in value.split(",") if key.strip()]
        return "".join(keys[int(index) : int(index) + 1]) if index else value.strip()
