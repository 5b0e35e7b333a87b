"""POST requests, over one pool of connections."""

import socket
from functools import lru_cache
from typing import NamedTuple

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport, HttpxAiohttpClient

KEEP_ALIVE_SECONDS = 30


class Received(NamedTuple):
    status: int
    headers: dict[str, str]
    text: str


class HttpClient:
    def __init__(self) -> None:
        # On aiohttp's transport: httpx's own spends CPU in proportion to the calls in flight.
        # The client only picks the transport, by the proxy variables. Its cookies, redirects and
        # authentication flow would cost a fifth of the call.
        self._client = HttpxAiohttpClient(timeout=None)
        self._transport_for = lru_cache(1024)(self._pick_transport)

    def _pick_transport(self, url: httpx.URL) -> AiohttpTransport:
        transport = self._client._transport_for_url(url)
        assert isinstance(transport, AiohttpTransport)
        transport.client = transport.client or _session  # its own ignores socket options
        return transport

    async def close(self) -> None:
        await self._client.aclose()

    async def post(self, url: httpx.URL, headers: httpx.Headers, content: bytes) -> Received:
        # As a stream, so that httpx does not work out the headers that the transport adds anyway.
        request = httpx.Request("POST", url, headers=headers, stream=httpx.ByteStream(content))
        request.read()
        response = await self._transport_for(url).handle_async_request(request)
        named = {
            name.decode("latin-1").lower(): value.decode("latin-1") for name, value in response.headers.raw
        }
        stream = response.stream
        assert isinstance(stream, httpx.AsyncByteStream)
        try:
            # `aread` costs a quarter of the call, and only a compressed body needs it.
            plain = "content-encoding" not in named
            body = b"".join([chunk async for chunk in stream]) if plain else await response.aread()
        finally:
            await stream.aclose()
        return Received(response.status_code, named, body.decode(errors="replace"))


def _session() -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=4, socket_factory=_socket_kept_alive)
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())


def _socket_kept_alive(address: aiohttp.AddrInfoType) -> socket.socket:
    """A judge may think in silence for minutes, and a NAT or load balancer forgets an idle connection."""
    opened = socket.socket(*address[:3])
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option in (
        "TCP_KEEPIDLE",
        "TCP_KEEPALIVE",
        "TCP_KEEPINTVL",
    ):  # the second is macOS's name for the first
        if hasattr(socket, option):
            opened.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), KEEP_ALIVE_SECONDS)
    return opened
