"""The gateway's process."""

import asyncio
import logging
import resource
import signal
import socket
import sys
from contextlib import closing, suppress

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from rewardline._pipeline.client.http import checked_token
from rewardline._pipeline.client.store_transport import StoreTransport
from rewardline._pipeline.common.errors import ConfigError
from rewardline._pipeline.common.logs import configure_logging
from rewardline._pipeline.common.processes import collect_garbage_rarely
from rewardline._pipeline.config.file import Config
from rewardline._pipeline.gateway.app import build_app

log = logging.getLogger("rewardline")

MOST_CONNECTING = 8192
# Longer than clients and proxies keep an idle connection, or they would send on one that is closing.
KEEP_ALIVE_SECONDS = 75
DRAIN_SECONDS = 8
# A waiting request holds hundreds of objects, which frequent collections would walk again and again.
GARBAGE_BETWEEN_COLLECTIONS = 200_000


def serve(config: Config, host: str, port: int, run: str | None, max_request_bytes: int) -> None:
    token = checked_token()
    configure_logging(worker="gateway")
    # Each waiting rollout may hold a connection, and the usual soft limit is 1,024 files.
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    # uvicorn drains, and then raises the signal again.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with _listener(host, port) as listener, closing(StoreTransport(config, run)) as transport:
        transport.connect()
        server = http_server(build_app(transport, token, max_request_bytes))
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        log.info(
            "the gateway is ready at %s, with its routes at /docs; the default run is %s",
            address,
            transport.run,
        )
        collect_garbage_rarely(GARBAGE_BETWEEN_COLLECTIONS)
        server.run([listener])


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


def _listener(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise ConfigError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
