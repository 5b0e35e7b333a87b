"""Redis and PostgreSQL as installed, on loopback, which can be crashed and started again."""

import glob
import os
import shutil
import signal
import subprocess
import tempfile

from pipeline.processes import Tethered
from tests.support.servers import Postgres, eventually, free_port, listens, program


class OwnRedis:
    def __init__(self):
        self._port = free_port()
        self.url = f"redis://127.0.0.1:{self._port}/0"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()

    def start(self):
        command = [program("redis-server"), "--port", str(self._port), "--bind", "127.0.0.1", "--save", ""]
        self._server = Tethered(command, stdout=subprocess.DEVNULL)
        eventually(lambda: listens(self._port))

    def crash(self):
        self._server.kill()


class OwnPostgres:
    def __init__(self):
        self._initdb = os.path.realpath(program("initdb", *glob.glob("/usr/lib/postgresql/*/bin")))
        self._port, self._folder = free_port(), tempfile.TemporaryDirectory()
        self.url = f"postgresql://postgres@127.0.0.1:{self._port}/postgres"
        owner = {"user": "nobody"} if os.geteuid() == 0 else {}  # PostgreSQL refuses to run as root
        if owner:
            shutil.chown(self._folder.name, **owner)
        self._quiet = {
            "stdout": subprocess.DEVNULL,
            "stderr": subprocess.DEVNULL,
            "cwd": self._folder.name,
            **owner,
        }

    def __enter__(self):
        setup = ["-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([self._initdb, *setup], check=True, **self._quiet)
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        self._folder.cleanup()

    def start(self):
        postgres = os.path.join(os.path.dirname(self._initdb), "postgres")
        command = [postgres, "-D", "data", "-p", str(self._port), "-h", "127.0.0.1", "-k", self._folder.name]
        self._server = Tethered(command, **self._quiet)
        eventually(Postgres(self._port).answers)

    def crash(self):
        """With no checkpoint, so that the next start has to replay its log."""
        self._server.process.send_signal(signal.SIGQUIT)
        self._server.process.wait()
        self._server.kill()
