"""Who may read the viewer and post to it. It is never another site, by way of the user's browser."""

import hashlib
import hmac
import ipaddress
import re
from urllib.parse import parse_qs

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rewardline._pipeline.viewer.rendering import page
from rewardline._pipeline.web.auth import same_secret

LARGEST_FORM = 16_384
PUBLIC = ("/health", "/viewer.css")
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self' data:; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9.-]+))(?::\d+)?")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


async def posted(request: Request) -> dict[str, str]:
    return {key: values[0] for key, values in parse_qs((await request.body()).decode("latin-1")).items()}


class ViewerGuard:
    """Without a token, it answers only to this machine's own names: any site can point its name here."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token
        # Cookies go to every port of a host, so this one is not the token, which also opens the gateway.
        self._pass = hmac.new((token or "").encode(), b"viewer", hashlib.sha256).hexdigest()
        self._cookie = f"rewardline-{hashlib.sha256(self._pass.encode()).hexdigest()[:4]}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(HEADERS)
                headers.setdefault("Cache-Control", "no-store")
            await send(message)

        request = Request(scope, receive)
        answer = self._refusal(request) or await self._sign_in(request) or self._app
        return await answer(scope, receive, with_headers)

    def _refusal(self, request: Request) -> Response | None:
        headers, reads = request.headers, request.method in ("GET", "HEAD")
        host = headers.get("host", "").lower()
        if not self._token and not ((name := _HOST.fullmatch(host)) and is_loopback(name[1] or name[2])):
            problem = "Without a token, the viewer answers only as localhost or 127.0.0.1. See `--host`."
            return PlainTextResponse(problem, 403)
        # Browsers send the first header only to localhost and over TLS, where a proxy may change Host.
        if site := headers.get("sec-fetch-site"):
            foreign = site not in ("same-origin", "none")
        else:
            foreign = "origin" in headers and headers["origin"].lower().partition("://")[2] != host
        if foreign and not (reads and headers.get("sec-fetch-dest") == "document"):  # a link may lead here
            return PlainTextResponse("The viewer takes no requests from another site.", 403)
        if not reads and (
            "transfer-encoding" in headers or int(headers.get("content-length", 0)) > LARGEST_FORM
        ):
            return PlainTextResponse(f"A form must state its length, of at most {LARGEST_FORM} bytes.", 413)
        return None

    async def _sign_in(self, request: Request) -> Response | None:
        """None for those who may pass. The form posts to the page that was asked for."""
        if not self._token or request.scope["path"] in PUBLIC:
            return None
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and same_secret(bearer.strip().encode(), self._token.encode()):
            return None
        if same_secret(request.cookies.get(self._cookie, "").encode(), self._pass.encode()):
            return None
        offered = (await posted(request)).get("token") if request.method == "POST" else None
        if not same_secret((offered or "").strip().encode(), self._token.encode()):
            return page("sign_in", 401, wrong=offered is not None)
        answer = RedirectResponse(f"?{request.scope['query_string'].decode('latin-1')}", 303)
        secure = request.headers.get("origin", "").startswith("https:")
        answer.set_cookie(self._cookie, self._pass, httponly=True, samesite="lax", secure=secure)
        return answer
