"""Sorting an endpoint's errors by provider, status and body, where they enter."""

import json
import re
from collections.abc import Mapping
from enum import Enum
from typing import Any

from rewardline._pipeline.config.endpoints import Provider
from rewardline._workers.endpoints.rate_headers import LONGEST_WAIT_SECONDS, retry_after, seconds_until


class ErrorClass(Enum):
    TRANSIENT = "try again"
    TIMEOUT = "try again, but it is costly"
    OVERLOAD = "we call too often"
    BAD_REQUEST = "this request will never do"
    FATAL = "no request will do until someone mends the key, the account or the address"


class EndpointError(Exception):
    def __init__(self, sort: ErrorClass, message: str, wait: float | None = None) -> None:
        super().__init__(message)
        self.sort, self.wait = sort, wait


class Unreadable(ValueError):
    """The reply holds no verdict that can be trusted. The message starts with the reason."""


TOO_LONG = "refuses this request as too long"

_NO_CREDIT = re.compile(
    r"insufficient_quota|billing_not_active|billing_error|credit_balance|credit balance|spend_limit|arrearage"
)
_WRONG_KEY = re.compile(r"api_key_invalid|invalid_api_key|api key not valid|api key expired")
_NO_MODEL = re.compile(r"model_not_found|model not exist|not a valid model")
_FILTERED = re.compile(r"content_filter|moderation|flagged|guardrail|data_?inspection_?failed")
_LENGTH = re.compile(
    r"context[ _](?:length|window|size|limit)"
    r"|(?:prompt|input|request|string)(?: is)?[ _]too[ _](?:long|large)"
    r"|maximum (?:model|prompt|input) length|max_model_len|above_max_length|range of input length"
    r"|input (?:token count|length|tokens)[^.]{0,60}exceed|max_new_tokens` must be|exceeded model token limit"
)
_DAILY_QUOTA = re.compile(r'"quotaid": "[^"]*perday')
_RETRY_DELAY = re.compile(r'"retrydelay": "([^"]+)"')


def error_in(body: Any) -> Any:
    """The error object of a body, in any of its shapes, or None."""
    if isinstance(body, list) and body:  # Gemini
        body = body[0]
    if not isinstance(body, dict):
        return None
    return body if body.get("object") == "error" else body.get("error") or None


def sort_fault(
    provider: Provider, status: int, headers: Mapping[str, str], body: Any, by_status: bool = False
) -> EndpointError:
    """`body` is the parsed JSON, or else the text. `by_status` is for one that is no provider's."""
    error = error_in(body) or body
    if status == 200 and isinstance(error, dict) and re.fullmatch(r"[45]\d\d", str(error.get("code"))):
        status = int(error["code"])  # OpenRouter fails in mid-generation, after its status has gone out
    said = error.get("message", error) if isinstance(error, dict) else error
    words = "" if by_status else _telling_words(error)
    wait = retry_after(headers)
    if wait is None and (delay := _RETRY_DELAY.search(words)):
        wait = min(seconds_until(delay[1], headers) or 0, LONGEST_WAIT_SECONDS)
    sort, cause = _sorted(provider, status, words, wait is not None)
    match headers.get("x-should-retry"):
        case "true" if sort in (ErrorClass.BAD_REQUEST, ErrorClass.FATAL):
            sort = ErrorClass.TRANSIENT
        case "false" if sort in (ErrorClass.TRANSIENT, ErrorClass.OVERLOAD):
            sort = ErrorClass.BAD_REQUEST
    return EndpointError(
        sort, f"{cause} ({status}: {' '.join(str(said).split())[:200] or 'no message'})", wait
    )


def _telling_words(error: Any) -> str:
    """The codes, and the message only up to its first quotation, where it may go on to repeat the rollout."""
    if isinstance(error, dict) and "message" in error:
        error = error | {"message": re.split(r"""[:=] ?['"{\[]""", str(error["message"]))[0]}
    return json.dumps(error).lower()


def _sorted(provider: Provider, status: int, words: str, told_to_wait: bool) -> tuple[ErrorClass, str]:
    if status in (200, 408, 409) or (status >= 500 and status != 501):
        return ErrorClass.TRANSIENT, "is overloaded" if status in (503, 529) else "failed"
    if status == 401 or _WRONG_KEY.search(words):
        return ErrorClass.FATAL, "refuses the API key"
    if status == 402 and told_to_wait and "in_flight_budget" in words:
        return ErrorClass.OVERLOAD, "is rate-limiting"
    # At DashScope `insufficient_quota` is the limit of tokens a minute.
    if status == 402 or _NO_CREDIT.search(
        words.replace("insufficient_quota", "") if provider == "dashscope" else words
    ):
        return ErrorClass.FATAL, "is out of credit"
    if status == 429:
        if _DAILY_QUOTA.search(words):
            return ErrorClass.FATAL, "has used up its daily quota"
        if "request too large" in words:
            return ErrorClass.BAD_REQUEST, f"{TOO_LONG} for its token limit"
        return ErrorClass.OVERLOAD, "is rate-limiting"
    if status in (404, 405) or status < 400 or _NO_MODEL.search(words):
        return ErrorClass.FATAL, "has no such model or address"
    if status in (403, 407) and not _FILTERED.search(words):
        return ErrorClass.FATAL, "denies access"
    return ErrorClass.BAD_REQUEST, TOO_LONG if status == 413 or _LENGTH.search(
        words
    ) else "refuses this request"
