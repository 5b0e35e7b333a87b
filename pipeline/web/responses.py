"""Answers as JSON, and every error in one shape."""

import json
import logging
import time
from functools import lru_cache
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field
from starlette.exceptions import HTTPException

from rewardline._pipeline.client.http import ERROR_KINDS
from rewardline._pipeline.common.errors import InputError, RewardlineError, RewardsDown
from rewardline._pipeline.common.json_values import DEEPEST_NESTING, to_jsonable
from rewardline._pipeline.common.validation import cause, dotted
from rewardline._pipeline.store.queue.poll import UnknownBatch

log = logging.getLogger("rewardline")

_STATUS = {"input": 422, "config": 422, "unavailable": 503, "backlog": 429, "other": 409}
_OWN_STATUS: dict[type, int] = {UnknownBatch: 404, RewardsDown: 503}


class StrictRequest(BaseModel):
    """A request in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class Refusal(BaseModel):
    error: str
    kind: str = Field(description=f"One of: {', '.join(ERROR_KINDS)}.")


class JsonReply(JSONResponse):
    def render(self, content: Any) -> bytes:
        try:
            return super().render(content)
        except ValueError:  # it repeats a caller's NaN or lone surrogate
            return super().render(to_jsonable(content))


def refusal(path: str, status: int, kind: str, message: str) -> JsonReply:
    # Trainers log no more than the status, so their users look here for the cause.
    if path.startswith(("/nemo-gym/", "/openrlhf", "/slime")) or status >= 500:
        seen = _seen_in(int(time.monotonic() // 60))
        if (key := (path.split("/")[1][:8], status)) not in seen:
            seen.add(key)
            log.warning("%s answered %d: %s", key[0], status, json.dumps(message[:500], ensure_ascii=False))
    headers = {"Retry-After": "1"} if status in (429, 503) else None
    return JsonReply({"error": message, "kind": kind}, status, headers)


@lru_cache(1)
def _seen_in(minute: int) -> set[tuple[str, int]]:
    return set()


def answer_errors(app: FastAPI) -> None:
    @app.exception_handler(RewardlineError)
    @app.exception_handler(TimeoutError)
    async def ours(request: Request, error: Exception) -> JsonReply:
        kind = next(kind for kind, each in ERROR_KINDS.items() if isinstance(error, each))
        return refusal(request.scope["path"], _OWN_STATUS.get(type(error), _STATUS[kind]), kind, str(error))

    @app.exception_handler(RequestValidationError)
    async def malformed(request: Request, error: RequestValidationError) -> JsonReply:
        first, path = error.errors()[0], request.scope["path"]
        where, *keys = first["loc"]
        if first["type"] == "json_invalid":
            problem = f"{first['ctx']['error'].removesuffix(' at')} at character {keys[0] + 1}"
            return refusal(path, 400, "input", f"the body is not valid JSON: {problem}")
        place = f"{'?' if where == 'query' else ''}{dotted(keys)}" or "the body"
        return refusal(path, 422, "input", f"{place}: {cause(first)}")

    @app.exception_handler(HTTPException)
    async def refused(request: Request, error: HTTPException) -> JsonReply:
        messages = {
            400: f"the body should be uncompressed JSON in UTF-8, nested at most {DEEPEST_NESTING} deep",
            404: "the gateway has no such route; see /docs",
            405: f"this route does not take {request.method}; see /docs",
        }
        status = error.status_code
        kind = "unavailable" if status == 408 else "input"  # the same request may well arrive next time
        reply = refusal(request.scope["path"], status, kind, messages.get(status, error.detail))
        reply.headers.update(error.headers or {})
        return reply

    @app.exception_handler(Exception)
    async def bug(request: Request, error: Exception) -> JsonReply:
        return JsonReply(
            {"error": f"the gateway failed with {type(error).__name__}; see its log", "kind": "other"}, 500
        )


def refuse_query(request: Request, *allowed: str) -> None:
    """The trainers' routes take `?rubric=`, so someone will try it where it would be ignored."""
    if request.scope["query_string"] and (unknown := request.query_params.keys() - allowed):
        raise InputError(f"?{min(unknown)}: this route takes its arguments in the body")
