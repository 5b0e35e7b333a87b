"""The viewer's socket, and who may use it."""

import os
import threading
from contextlib import suppress

from rewardline._pipeline.client.http import checked_token
from rewardline._pipeline.common.errors import ConfigError
from rewardline._pipeline.common.processes import collect_garbage_rarely
from rewardline._pipeline.viewer.app import build_viewer
from rewardline._pipeline.viewer.guard import is_loopback
from rewardline._pipeline.web.server import address_of, http_server, listen

USUAL_PORT = 7373


class Viewer:
    def __init__(self, database_url: str, host: str = "127.0.0.1", port: int | None = None) -> None:
        """Without a port, it takes the usual one if that is free, and else any."""
        if not is_loopback(host) and not os.environ.get("REWARDLINE_TOKEN", "").strip():
            raise ConfigError(f"--host {host} opens the viewer to other machines, so set REWARDLINE_TOKEN")
        self._server = http_server(build_viewer(database_url, None if is_loopback(host) else checked_token()))
        listener = None
        if port is None:
            with suppress(ConfigError):
                listener = listen(host, USUAL_PORT)
        self._listener = listener or listen(host, port or 0)
        self.address = address_of(host, self._listener)

    def serve(self) -> None:
        collect_garbage_rarely()
        self._server.run([self._listener])

    def serve_in_background(self) -> None:
        threading.Thread(target=self.serve, name="viewer", daemon=True).start()
