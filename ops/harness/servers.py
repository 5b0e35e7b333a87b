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
from contextlib import contextmanager

import httpx
import psycopg
import pytest

from rewardline._pipeline.common.processes import ManagedProcess
from tests.support.shared import shared_file


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def eventually(look, seconds=60):
    """The first true value that `look` gives. The limit only turns a hang into a failure."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def program(name, *folders):
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *folders]))
    return found or pytest.skip(f"{name} is not installed")


class Redis:
    """Keeps nothing on disk, so it comes back from a crash empty. `tls` is a certificate and its key."""

    def __init__(self, *options, tls=None):
        self._port = free_port()
        self.url = f"{'rediss' if tls else 'redis'}://127.0.0.1:{self._port}"
        self._options = [*options, "--tls-port" if tls else "--port", self._port]
        if tls:
            self._options += ["--port", 0, "--tls-cert-file", tls[0], "--tls-key-file", tls[1]]

    def start(self):
        command = [program("redis-server"), "--bind", "127.0.0.1", "--save", "", *map(str, self._options)]
        self._server = ManagedProcess(command, stdout=subprocess.DEVNULL)
        eventually(lambda: listens(self._port))

    def crash(self):
        self._server.kill()


@contextmanager
def redis_server(*options, tls=None):
    server = Redis(*options, tls=tls)
    server.start()
    try:
        yield server
    finally:
        server.crash()


class Postgres:
    def __init__(self, folder, *options):
        initdb = os.path.realpath(program("initdb", *glob.glob("/usr/lib/postgresql/*/bin")))
        owner = {"user": "nobody"} if os.geteuid() == 0 else {}  # PostgreSQL refuses to run as root
        if owner:
            shutil.chown(folder, **owner)
        self._quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": folder, **owner}
        setup = ["-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([initdb, *setup, *options], check=True, **self._quiet)
        port, postgres = free_port(), os.path.join(os.path.dirname(initdb), "postgres")
        self._command = [postgres, "-D", "data", "-p", str(port), "-h", "127.0.0.1", "-k", folder]
        self.url = f"postgresql://postgres@127.0.0.1:{port}"

    def start(self):
        self._server = ManagedProcess(self._command, **self._quiet)
        eventually(self.answers)

    def crash(self):
        """With no checkpoint, so that the next start has to replay its log."""
        self._server.process.send_signal(signal.SIGQUIT)
        self._server.process.wait()
        self._server.kill()

    def answers(self):
        try:
            psycopg.connect(self.url).close()
        except psycopg.OperationalError:
            return False
        return True

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{self.url}/{name}"


@contextmanager
def postgres_server(*initdb_options, under=None):
    with tempfile.TemporaryDirectory(dir=under) as folder:
        server = Postgres(folder, *initdb_options)
        server.start()
        try:
            yield server
        finally:
            server.crash()


class JudgeSim:
    def __init__(self, url):
        self.url = url
        self._root = url.removesuffix("/v1")

    def stats(self):
        return httpx.get(f"{self._root}/stats").json()

    def count(self, counter="calls"):
        return self.stats().get(counter, 0)

    def last(self):
        return httpx.get(f"{self._root}/last").json()

    def set(self, **options):
        httpx.post(f"{self._root}/set", json=options)

    def reset(self):
        httpx.post(f"{self._root}/reset")


@contextmanager
def judge_sim(**options):
    command = [sys.executable, str(shared_file("tools/judge_sim.py"))]
    server = ManagedProcess(command, stdout=subprocess.PIPE, text=True)
    try:
        sim = JudgeSim(server.process.stdout.readline().strip())
        sim.set(**options)
        yield sim
    finally:
        server.kill()
        server.process.stdout.close()


def scripted(reply):
    """Text that makes the simulator answer with exactly this."""
    return f"reply={reply.encode().hex()} "
