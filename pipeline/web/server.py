"""uvicorn, as the gateway and the viewer run it."""

import asyncio
import socket

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from rewardline._pipeline.common.errors import ConfigError

MOST_CONNECTING = 8192
# Longer than clients and proxies keep an idle connection, or they would send on one that is closing.
KEEP_ALIVE_SECONDS = 75
DRAIN_SECONDS = 8


def http_server(app: ASGIApp) -> uvicorn.Server:
    settings = uvicorn.Config(
        app,
        http=_ClosesWhenSilent,
        backlog=MOST_CONNECTING,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=DRAIN_SECONDS,
        log_config=None,
        proxy_headers=False,
        # Both of these log URLs, which may hold the token.
        access_log=False,
        ws="none",
    )
    return uvicorn.Server(settings)


class _ClosesWhenSilent(HttpToolsProtocol):
    """uvicorn times only the pause after an answer. It would wait for ever for a request's headers."""

    _silence: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._time_silence()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._time_silence()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._silence:
            self._silence.cancel()

    def _time_silence(self) -> None:
        if self._silence:
            self._silence.cancel()
        if self.cycle is None or self.cycle.response_complete:
            self._silence = self.loop.call_later(KEEP_ALIVE_SECONDS, self.transport.close)


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise ConfigError(f"cannot listen on {host}, port {port}: {error.strerror}") from None


def address_of(host: str, listener: socket.socket) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
