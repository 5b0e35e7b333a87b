"""A generative reward model as an endpoint: its addresses are those of the GPU workers that now serve it."""

import socket
import threading
import time
from contextlib import suppress
from itertools import count

import httpx

from rewardline._pipeline.config.endpoints import Endpoint
from rewardline._pipeline.config.models import LOOPBACK
from rewardline._pipeline.store.db.connection import Database, StoreUnavailable
from rewardline._pipeline.store.db.dialects import Record
from rewardline._pipeline.store.fleet.gpus import live_servers
from rewardline._workers.endpoints.endpoint import EndpointClient
from rewardline._workers.endpoints.errors import EndpointError, ErrorClass
from rewardline._workers.endpoints.http import HttpClient

LOOK_SECONDS = 0.1


class Replicas(EndpointClient):
    def __init__(self, name: str, config: Endpoint, http_client: HttpClient, database: Database) -> None:
        super().__init__(name, config, http_client)
        self._urls: list[httpx.URL] = []
        self._turns = count()
        threading.Thread(target=self._follow, args=[database], name="replicas", daemon=True).start()

    @property
    def present(self) -> bool:
        return bool(self._urls)

    def _address(self) -> httpx.URL:
        if not (urls := self._urls):
            raise EndpointError(ErrorClass.TRANSIENT, "has no worker that serves it")
        return urls[next(self._turns) % len(urls)]

    def _follow(self, database: Database) -> None:
        while True:
            with suppress(StoreUnavailable), database.read() as connection:
                serving = [
                    each for each in live_servers(connection) if each.model == self.name and _in_reach(each)
                ]
                self._urls = [httpx.URL(f"{each.address}/chat/completions") for each in serving]
            time.sleep(LOOK_SECONDS)


def _in_reach(server: Record) -> bool:
    """Another machine's loopback address is not ours."""
    if not server.address:
        return False
    return server.id.endswith(f"@{socket.gethostname()}") or httpx.URL(server.address).host not in (
        LOOPBACK,
        "localhost",
    )
