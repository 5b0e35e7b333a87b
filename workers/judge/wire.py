"""POST requests, over one pool of connections."""

from functools import lru_cache
from typing import NamedTuple

import httpx
from httpx_aiohttp import HttpxAiohttpClient


class Received(NamedTuple):
    status: int
    headers: dict[str, str]
    text: str


class Wire:
    def __init__(self) -> None:
        # On aiohttp's transport: httpx's own spends CPU in proportion to the calls in flight.
        limits = httpx.Limits(max_connections=None, keepalive_expiry=4)
        client = HttpxAiohttpClient(limits=limits, timeout=None)
        # The client only picks the transport, by the proxy variables. Its cookies, redirects and
        # authentication flow would cost a fifth of the call.
        self._transport_for = lru_cache(1024)(client._transport_for_url)

    async def post(self, url: httpx.URL, headers: httpx.Headers, content: bytes) -> Received:
        # As a stream, so that httpx does not work out the headers that the transport adds anyway.
        request = httpx.Request("POST", url, headers=headers, stream=httpx.ByteStream(content))
        request.read()
        response = await self._transport_for(url).handle_async_request(request)
        try:
            body = await response.aread()
        except BaseException:
            await response.aclose()
            raise
        named = {
            name.decode("latin-1").lower(): value.decode("latin-1") for name, value in response.headers.raw
        }
        return Received(response.status_code, named, body.decode(errors="replace"))
