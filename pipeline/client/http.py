"""Requests to a gateway. Its errors come back as the exceptions that a local client raises."""

import os
from typing import Any

import httpx

from rewardline._pipeline.common.errors import ConfigError, InputError, RewardlineError, first_line
from rewardline._pipeline.common.json_values import to_json
from rewardline._pipeline.store.db.connection import StoreUnavailable
from rewardline._pipeline.store.db.deadlines import longest_silence

# An error's `kind` in an HTTP response. A subclass comes before its base.
ERROR_KINDS: dict[str, type[Exception]] = {
    "input": InputError,
    "config": ConfigError,
    "unavailable": StoreUnavailable,
    "backlog": TimeoutError,
    "other": RewardlineError,
}
# Longer than any wait that a client asks of the gateway.
ANSWER_WITHIN_SECONDS = 60


def checked_token(token: str | None = None) -> str:
    name = "REWARDLINE_TOKEN" if token is None else "token"
    token = (os.environ.get(name, "") if token is None else token).strip()
    if not token:
        raise ConfigError(f"{name} is not set; the gateway and its clients need the same secret")
    if not (token.isascii() and token.isprintable()) or " " in token:
        raise ConfigError(f"{name} may hold only ASCII letters, digits and punctuation")
    return token


def checked_url(text: str) -> str:
    """The error does not quote it, since it may hold the token."""
    try:
        url = httpx.URL(str(text).strip())
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or url.query or url.userinfo or url.fragment:
        raise ConfigError("url: should be like http://HOST:PORT; the token goes in REWARDLINE_TOKEN")
    return str(url).rstrip("/")


class GatewayHttp:
    def __init__(self, url: str, token: str) -> None:
        self.name = f"gateway {url}"
        self.most_bytes: int | None = None
        self._http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
        )

    def close(self) -> None:
        self._http.close()

    def fits(self, content: bytes) -> bool:
        return self.most_bytes is None or len(content) <= self.most_bytes

    def too_large(self, content: bytes) -> InputError:
        return InputError(
            f"the request has {len(content):,} bytes, and {self.name} takes {self.most_bytes:,}; "
            "send less at a time, or raise its --max-request-mib"
        )

    def call(self, method: str, path: str, body: Any = None, key: str | None = None) -> Any:
        """Requests with the same `key` and body are carried out once."""
        content = body if isinstance(body, bytes) else b"" if body is None else encoded(body)
        # Checked here, since a refusal in mid-upload can look like a broken connection, which is retried.
        if not self.fits(content):
            raise self.too_large(content)
        try:
            headers = {"Idempotency-Key": key} if key else None
            seconds = longest_silence(ANSWER_WITHIN_SECONDS) + 1  # the gateway may answer at the deadline
            timeout = httpx.Timeout(seconds, connect=min(10, seconds), pool=None)
            response = self._http.request(method, path, content=content, headers=headers, timeout=timeout)
        except httpx.RequestError as error:
            raise StoreUnavailable(f"{self.name}: {first_line(error)}") from None
        try:
            answer = response.json()
        except ValueError:
            answer = None
        if isinstance(answer, dict) and response.is_success:
            return answer
        if isinstance(answer, dict) and "error" in answer and "kind" in answer:
            raise ERROR_KINDS.get(answer["kind"], RewardlineError)(answer["error"])
        # Not the gateway's own answer, so a proxy's or another program's.
        passing = response.status_code in (408, 429, 502, 503, 504)
        problem = f"{self.name}: HTTP {response.status_code} {response.reason_phrase}"
        raise StoreUnavailable(problem) if passing else RewardlineError(f"{problem}, not a gateway's answer")


def encoded(body: Any) -> bytes:
    return to_json(body).encode()
