"""The token, and the limits on a request's body. Nothing behind the gate sees the token."""

import asyncio
import hashlib
import hmac
from typing import Any
from urllib.parse import unquote_to_bytes

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rewardline._pipeline.web.responses import refusal

PUBLIC = ("/health", "/docs", "/openapi.json")
DOCS_FILES = "/docs/files"
SILENT_BODY_SECONDS = 60
# Their trainers take a URL, and cannot be given a header.
TOKEN_IN_QUERY = ("/openrlhf", "/slime")


class AuthMiddleware:
    def __init__(self, app: ASGIApp, token: str, max_request_bytes: int) -> None:
        self._app, self._most_bytes = app, max_request_bytes
        self._too_large = (
            f"the request is larger than {max_request_bytes:,} bytes; send less, or raise --max-request-mib"
        )
        self._token = token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":
            path, headers = scope["path"].rstrip("/") or "/", dict(scope["headers"])
            scheme, _, bearer = headers.pop(b"authorization", b"").partition(b" ")
            offered = [bearer.strip()] if scheme.lower() == b"bearer" else []
            pairs = scope["query_string"].split(b"&")
            if path in TOKEN_IN_QUERY:
                # Not as a form is decoded: a + in a pasted token is no space.
                offered += [unquote_to_bytes(pair[6:]) for pair in pairs if pair.startswith(b"token=")][:1]
            # Every body is JSON, whatever `curl -d` calls it.
            headers[b"content-type"] = b"application/json"
            query = b"&".join(pair for pair in pairs if not pair.startswith(b"token="))
            scope = {**scope, "path": path, "headers": list(headers.items()), "query_string": query}
            public = path in PUBLIC or path.startswith(f"{DOCS_FILES}/")
            if not public and not any(same_secret(each, self._token) for each in offered):
                app = refusal(path, 401, "config", _why_not(path, bool(offered)))
                app.headers["WWW-Authenticate"] = "Bearer"
            elif int(headers.get(b"content-length", 0)) > self._most_bytes:
                app = refusal(path, 413, "input", self._too_large)
            receive = self._within_limits(receive)
        await app(scope, receive, send)

    def _within_limits(self, receive: Receive) -> Receive:
        """A chunked body states no length, and a sender that has died may never say so."""
        size, whole, close = 0, False, {"Connection": "close"}

        async def limited() -> Message:
            nonlocal size, whole
            if whole:  # only a hang-up can come, and scoring may take hours
                return await receive()
            try:
                async with asyncio.timeout(SILENT_BODY_SECONDS):
                    message = await receive()
            except TimeoutError:
                problem = f"the rest of the request did not come within {SILENT_BODY_SECONDS} s"
                raise HTTPException(408, problem, close) from None
            size, whole = size + len(message.get("body", b"")), not message.get("more_body")
            if size > self._most_bytes:
                raise HTTPException(413, self._too_large)
            return message

        return limited


def same_secret(offered: bytes, secret: bytes) -> bool:
    # Digests have one length, so the time taken does not tell the secret's either.
    return hmac.compare_digest(hashlib.sha256(offered).digest(), hashlib.sha256(secret).digest())


def _why_not(path: str, offered: bool) -> str:
    if offered:
        return "the token is not the gateway's REWARDLINE_TOKEN"
    other_way = ", or `?token=TOKEN`" if path in TOKEN_IN_QUERY else ""
    return f"the gateway needs the header `Authorization: Bearer TOKEN`{other_way}"


def declare_token(openapi: dict[str, Any]) -> None:
    openapi["components"]["securitySchemes"] = {
        "bearer": {"type": "http", "scheme": "bearer"},
        "query": {"type": "apiKey", "in": "query", "name": "token"},
    }
    for path, operations in openapi["paths"].items():
        schemes = [] if path in PUBLIC else ["bearer", "query"] if path in TOKEN_IN_QUERY else ["bearer"]
        for operation in operations.values():
            operation["security"] = [{scheme: []} for scheme in schemes]
