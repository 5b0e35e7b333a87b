"""The gateway's process."""

import logging
import resource
import signal
import sys
from contextlib import closing, suppress

from rewardline._pipeline.client.http import checked_token
from rewardline._pipeline.client.store_transport import StoreTransport
from rewardline._pipeline.common.logs import configure_logging
from rewardline._pipeline.common.processes import collect_garbage_rarely
from rewardline._pipeline.config.file import Config
from rewardline._pipeline.gateway.app import build_app
from rewardline._pipeline.web.server import address_of, http_server, listen

log = logging.getLogger("rewardline")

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
    with listen(host, port) as listener, closing(StoreTransport(config, run)) as transport:
        transport.connect()
        server = http_server(build_app(transport, token, max_request_bytes))
        address = address_of(host, listener)
        log.info(
            "the gateway is ready at %s, with its routes at /docs; the default run is %s",
            address,
            transport.run,
        )
        collect_garbage_rarely(GARBAGE_BETWEEN_COLLECTIONS)
        server.run([listener])
