"""Real servers on loopback, for tests and benchmarks."""

import glob
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar
from unittest import SkipTest

import httpx
import psycopg

from rewardline._pipeline.common.processes import ManagedProcess

T = TypeVar("T")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def eventually(look: Callable[[], T | None], seconds: float = 60) -> T:
    """The first true value that `look` gives. The limit only turns a hang into a failure."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def program(name: str, *folders: str) -> str:
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *folders]))
    if not found:
        raise SkipTest(f"{name} is not installed")
    return found


class Redis:
    """Keeps nothing on disk, so it comes back from a crash empty. `tls` is a certificate and its key."""

    def __init__(self, *options: object, tls: Sequence[Path] | None = None) -> None:
        self._port = free_port()
        self.url = f"{'rediss' if tls else 'redis'}://127.0.0.1:{self._port}"
        self._options: list[object] = [*options, "--tls-port" if tls else "--port", self._port]
        if tls:
            self._options += ["--port", 0, "--tls-cert-file", tls[0], "--tls-key-file", tls[1]]

    def start(self) -> None:
        command = [program("redis-server"), "--bind", "127.0.0.1", "--save", "", *map(str, self._options)]
        self._server = ManagedProcess(command, stdout=subprocess.DEVNULL)
        eventually(lambda: listens(self._port))

    def crash(self) -> None:
        self._server.kill()


@contextmanager
def redis_server(*options: object, tls: Sequence[Path] | None = None) -> Iterator[Redis]:
    server = Redis(*options, tls=tls)
    server.start()
    try:
        yield server
    finally:
        server.crash()


class Postgres:
    def __init__(self, folder: str, *options: str) -> None:
        initdb = os.path.realpath(program("initdb", *glob.glob("/usr/lib/postgresql/*/bin")))
        owner: dict[str, Any] = (
            {"user": "nobody"} if os.geteuid() == 0 else {}
        )  # PostgreSQL refuses to run as root
        if owner:
            shutil.chown(folder, **owner)
        self._quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": folder, **owner}
        setup = ["-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([initdb, *setup, *options], check=True, **self._quiet)
        port, postgres = free_port(), os.path.join(os.path.dirname(initdb), "postgres")
        self._command = [postgres, "-D", "data", "-p", str(port), "-h", "127.0.0.1", "-k", folder]
        self.url = f"postgresql://postgres@127.0.0.1:{port}"

    def start(self) -> None:
        self._server = ManagedProcess(self._command, **self._quiet)
        eventually(self.answers)

    def crash(self) -> None:
        """With no checkpoint, so that the next start has to replay its log."""
        self._server.process.send_signal(signal.SIGQUIT)
        self._server.process.wait()
        self._server.kill()

    def answers(self) -> bool:
        try:
            psycopg.connect(self.url).close()
        except psycopg.OperationalError:
            return False
        return True

    def new_database(self) -> str:
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{self.url}/{name}"


@contextmanager
def postgres_server(*initdb_options: str, under: Path | None = None) -> Iterator[Postgres]:
    with tempfile.TemporaryDirectory(dir=under) as folder:
        server = Postgres(folder, *initdb_options)
        server.start()
        try:
            yield server
        finally:
            server.crash()


class JudgeSim:
    def __init__(self, url: str) -> None:
        self.url = url
        self._root = url.removesuffix("/v1")

    def stats(self) -> Any:
        return httpx.get(f"{self._root}/stats").json()

    def count(self, counter: str = "calls") -> Any:
        return self.stats().get(counter, 0)

    def last(self) -> Any:
        return httpx.get(f"{self._root}/last").json()

    def times(self) -> Any:
        return httpx.get(f"{self._root}/times").json()

    def set(self, **options: object) -> None:
        httpx.post(f"{self._root}/set", json=options)

    def reset(self) -> None:
        httpx.post(f"{self._root}/reset")


@contextmanager
def judge_sim(**options: object) -> Iterator[JudgeSim]:
    command = [sys.executable, "-P", str(Path(__file__).with_name("judge_sim.py"))]
    server = ManagedProcess(command, stdout=subprocess.PIPE, text=True)
    try:
        assert server.process.stdout
        sim = JudgeSim(server.process.stdout.readline().strip())
        sim.set(**options)
        yield sim
    finally:
        server.kill()


def scripted(reply: str) -> str:
    """Text that makes the simulator answer with exactly this."""
    return f"reply={reply.encode().hex()} "
