"""Each provider's spelling of a request and a reply."""

import math
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

from rewardline._pipeline.config.endpoints import Endpoint
from rewardline._workers.endpoints.errors import EndpointError, ErrorClass
from rewardline._workers.endpoints.finish_reasons import Ending, ending_of

ANTHROPIC_MAX_TOKENS = 4096
USER_AGENT = f"rewardline/{version('rewardline')}"

Messages = list[dict[str, Any]]
"""In OpenAI's form."""


@dataclass(frozen=True)
class CallOptions:
    """What a component asks of every call."""

    params: dict[str, Any] = field(default_factory=dict)
    schema: dict[str, Any] | None = None
    logprobs: bool = False
    service: bool = False
    """The question is the whole body, the URL the whole address, and the reply whatever comes back."""


@dataclass(frozen=True)
class Reply:
    text: str
    finish: str | None = None
    refusal: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int = 0
    cost: float | None = None
    logprobs: list[dict[str, Any]] | None = None


def address(endpoint: Endpoint) -> str:
    parts = urlsplit(endpoint.url)
    path = parts.path.rstrip("/")
    if endpoint.provider == "anthropic":
        path = path.removesuffix("/messages").removesuffix("/v1") + "/v1/messages"
    else:
        path = path.removesuffix("/chat/completions") + "/chat/completions"
    return parts._replace(path=path).geturl()  # Azure's api-version stays in the query


def headers(endpoint: Endpoint) -> dict[str, str]:
    key = endpoint.api_key()
    name, value = {"anthropic": ("x-api-key", key), "azure": ("api-key", key)}.get(
        endpoint.provider, ("authorization", f"Bearer {key}")
    )
    api = {"anthropic-version": "2023-06-01"} if endpoint.provider == "anthropic" else {}
    usual = {"content-type": "application/json", "user-agent": USER_AGENT, **api}
    return usual | ({name: value} if key else {}) | endpoint.filled_headers()


def token_cap(params: dict[str, Any]) -> int | None:
    cap = params.get("max_completion_tokens", params.get("max_tokens"))
    return cap if isinstance(cap, int) else None


def request_body(endpoint: Endpoint, style: CallOptions, messages: Messages, sample: int) -> dict[str, Any]:
    body = {**style.params, **endpoint.params, "model": endpoint.model, "messages": messages}
    if isinstance(body.get("seed"), int):
        body["seed"] += sample  # or all samples would be the same
    cap = token_cap(endpoint.params) or token_cap(style.params)
    if cap:
        # OpenAI's reasoning models refuse the old name, and DeepSeek ignores the new one.
        body = {
            key: value for key, value in body.items() if key not in ("max_tokens", "max_completion_tokens")
        }
        body["max_completion_tokens" if endpoint.provider in ("openai", "azure") else "max_tokens"] = cap
    if endpoint.provider == "anthropic":
        return _for_anthropic(body, style)
    if style.schema and endpoint.provider in ("deepseek", "dashscope"):
        body.setdefault("response_format", {"type": "json_object"})
    elif style.schema:
        schema = {"name": "verdict", "strict": True, "schema": style.schema}
        body.setdefault("response_format", {"type": "json_schema", "json_schema": schema})
    if style.logprobs:
        body = {"top_logprobs": 5 if endpoint.provider == "dashscope" else 20, **body, "logprobs": True}
    if endpoint.provider == "openrouter" and (style.schema or style.logprobs):
        # Otherwise it may route to a host that silently drops them.
        body["provider"] = {"require_parameters": True, **body.get("provider", {})}
    return body


def _for_anthropic(body: dict[str, Any], style: CallOptions) -> dict[str, Any]:
    body.setdefault("max_tokens", ANTHROPIC_MAX_TOKENS)
    if body["messages"][0]["role"] == "system":
        body["system"], body["messages"] = body["messages"][0]["content"], body["messages"][1:]
    body["messages"] = [
        each
        if isinstance(each["content"], str)
        else each | {"content": list(map(_anthropic_part, each["content"]))}
        for each in body["messages"]
    ]
    if "stop" in body:
        stop = body.pop("stop")
        body["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    if style.schema:
        form = {"type": "json_schema", "schema": style.schema}
        body["output_config"] = {"format": form, **body.get("output_config", {})}
    return body


def _anthropic_part(part: dict[str, Any]) -> dict[str, Any]:
    if part["type"] != "image_url":
        return part
    url = part["image_url"]["url"]
    if not url.startswith("data:"):
        return {"type": "image", "source": {"type": "url", "url": url}}
    kind, _, data = url.removeprefix("data:").partition(";base64,")
    return {"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}}


def read_reply(endpoint: Endpoint, body: Any) -> Reply:
    """A 200 may still hold no reply."""
    try:
        return _anthropic_reply(body) if endpoint.provider == "anthropic" else _chat_reply(body)
    except (LookupError, TypeError, AttributeError):
        raise EndpointError(
            ErrorClass.TRANSIENT, f"sent no completion (200: {' '.join(str(body).split())[:200]})"
        ) from None


def _chat_reply(body: Any) -> Reply:
    choice, usage = body["choices"][0], body.get("usage") or {}
    finish, native = _finish_reason(choice), choice.get("native_finish_reason")
    # OpenRouter may say `stop` for whatever its host said.
    if ending_of(finish) is Ending.WHOLE and ending_of(native) is not Ending.UNKNOWN:
        finish = native or finish
    ending = ending_of(finish)
    if ending is Ending.BROKEN or (choice.get("error") and ending is not Ending.BLOCKED):
        raise EndpointError(ErrorClass.TRANSIENT, f"broke off its reply ({_named(finish)})")
    message = choice["message"] if ending is Ending.WHOLE else choice.get("message") or {}
    prompt, total = _count(usage.get("prompt_tokens")), _count(usage.get("total_tokens"))
    cost = usage.get("cost")
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
    return Reply(
        text=_text(message.get("content")),
        finish=_named(finish),
        refusal=_blocked(finish) or message.get("refusal"),
        input_tokens=prompt,
        # Gemini counts its thinking only in the total.
        output_tokens=max(0, total - (prompt or 0)) if total else _count(usage.get("completion_tokens")),
        cached_tokens=_count(cached) or _count(usage.get("prompt_cache_hit_tokens")) or 0,
        cost=float(cost) if isinstance(cost, int | float) and math.isfinite(cost) else None,
        logprobs=(choice.get("logprobs") or {}).get("content"),
    )


def _finish_reason(choice: Any) -> Any:
    """Some gateways leave `finish_reason` empty, and pass on their host's field."""
    finish, details = choice.get("finish_reason"), choice.get("finish_details")
    if finish not in (None, ""):
        return finish
    others = [choice.get("stop_reason"), details.get("type") if isinstance(details, dict) else details]
    # vLLM's `stop_reason` may be the number of the token that ended the reply.
    named = (each for each in others if isinstance(each, str) and ending_of(each) is not Ending.WHOLE)
    return next(named, finish)


def _anthropic_reply(body: Any) -> Reply:
    stop, usage = body.get("stop_reason"), body.get("usage") or {}
    inputs = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
    return Reply(
        text=_text(body["content"] if ending_of(stop) is Ending.WHOLE else body.get("content")),
        finish=_named(stop),
        refusal=_blocked(stop),
        input_tokens=sum(_count(usage.get(key)) or 0 for key in inputs) or None,
        output_tokens=_count(usage.get("output_tokens")),
        cached_tokens=_count(usage.get("cache_read_input_tokens")) or 0,
    )


def _named(finish: Any) -> str | None:
    return None if finish is None else str(finish)[:100]


def _blocked(finish: Any) -> str | None:
    return f"its filter blocked the reply: {_named(finish)}" if ending_of(finish) is Ending.BLOCKED else None


def _text(content: Any) -> str:
    """Only what is said: reasoning comes in other fields, or in parts of another type."""
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content or [] if part.get("type") == "text")


def _count(value: Any) -> int | None:
    return value if isinstance(value, int) and 0 <= value < 10**8 else None
