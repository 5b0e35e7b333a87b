"""What stands between a client and PostgreSQL."""

import asyncio
import os
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import make_url

from ops.harness.servers import eventually, free_port, listens, program
from rewardline._pipeline.common.processes import ManagedProcess


@contextmanager
def pgbouncer(database_url: str, sessions: int = 2) -> Iterator[str]:
    """In transaction mode. Gives the URL through it."""
    url, port = make_url(database_url), free_port()
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        settings = Path(folder, "pgbouncer.ini")
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={url.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = any\npool_mode = transaction\ndefault_pool_size = {sessions}\n"
        )
        owner: dict[str, Any] = {"user": "nobody"} if os.geteuid() == 0 else {}
        command = [program("pgbouncer", "/usr/sbin"), str(settings)]
        server = ManagedProcess(command, stderr=subprocess.DEVNULL, **owner)
        try:
            eventually(lambda: listens(port))
            yield url.set(port=port).render_as_string()
        finally:
            server.kill()


class StickyProxy:
    """While it is stuck, it swallows all that it is sent. A connection that lost anything stays silent."""

    def __init__(self, database_url: str) -> None:
        self._target, port = make_url(database_url), free_port()
        self.url, self.stuck = self._target.set(port=port).render_as_string(), False
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", port))
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._server.close)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._target.port)
        await asyncio.gather(self._pump(reader, to_server), self._pump(from_server, writer))

    async def _pump(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        silent = False
        with suppress(OSError):
            while data := await reader.read(2**16):
                if not (silent := silent or self.stuck):
                    writer.write(data)
        writer.close()
