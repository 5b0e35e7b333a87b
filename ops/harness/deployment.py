"""rewardline as users run it: the command, and real worker processes."""

import json
import logging
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import chdir
from pathlib import Path
from typing import Any, Self
from unittest import mock

import click
import psutil
import yaml
from click.testing import CliRunner
from sqlalchemy import text

from ops.harness.servers import eventually
from rewardline import AsyncClient, Client
from rewardline._pipeline.common.processes import ManagedProcess
from rewardline._pipeline.common.settings import Settings
from rewardline._pipeline.embedded.services import worker_command
from rewardline._pipeline.store.db.connection import Database
from rewardline._pipeline.store.db.migrate import migrate
from rewardline._pipeline.store.fleet.heartbeats import live_workers

COMMAND = [sys.executable, "-P", "-m", "rewardline"]

Process = subprocess.Popen[Any]


class Deployment:
    """A folder with a config and a home. Without a broker, its clients start the embedded stack."""

    def __init__(
        self,
        folder: str | Path,
        config: Mapping[str, Any],
        functions: str = "",
        database_url: str = "",
        broker_url: str = "",
        **variables: str,
    ) -> None:
        self.folder = Path(folder)
        self.config = self.folder / "rewards.yaml"
        self.config.write_text(yaml.safe_dump(config, sort_keys=False))
        (self.folder / "functions.py").write_text(functions)
        self.home = self.folder / "home"
        self.env = os.environ | variables
        self.env.update(
            REWARDLINE_HOME=str(self.home),
            REWARDLINE_DATABASE_URL=database_url,
            REWARDLINE_BROKER_URL=broker_url,
        )
        with mock.patch.dict(os.environ, self.env):
            self.database = Database(Settings.from_environment().database_url)
        self.workers: list[Process] = []
        self._children: list[ManagedProcess] = []
        self._clients: list[Client] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for client in self._clients:
            client.close()
        for child in self._children:
            child.kill()
        self.database.close()

    def client(
        self, run: str | None = None, config: Mapping[str, Any] | Path | None = None, details: bool = False
    ) -> Client:
        with mock.patch.dict(os.environ, self.env):
            self._clients.append(Client(config or self.config, run=run, details=details))
        return self._clients[-1]

    def async_client(self, run: str | None = None) -> AsyncClient:
        with mock.patch.dict(os.environ, self.env):
            return AsyncClient(self.config, run=run)

    def run(self, *arguments: object, **options: Any) -> subprocess.CompletedProcess[str]:
        command = [*COMMAND, *map(str, arguments)]
        return subprocess.run(
            command, env=self.env, cwd=self.folder, capture_output=True, text=True, **options
        )

    def call(self, *arguments: object) -> subprocess.CompletedProcess[str]:
        """Like `run`, but in this process, which saves a second or two. Not for use from threads."""
        from rewardline.cli import main

        command = ["rewardline", *map(str, arguments)]
        with (
            chdir(self.folder),
            mock.patch.object(sys, "argv", command),
            mock.patch.object(logging.getLogger("rewardline"), "handlers", []),
        ):
            done = CliRunner(env=self.env, catch_exceptions=False).invoke(click.Command("", callback=main))
        return subprocess.CompletedProcess(command, done.exit_code, done.stdout, done.stderr)

    def score(self, groups: Sequence[Any], *arguments: object, in_process: bool = False) -> Any:
        """The finished `score` command, with its parsed lines as `results`."""
        (self.folder / "groups.jsonl").write_text("".join(json.dumps(group) + "\n" for group in groups))
        run = self.call if in_process else self.run
        done: Any = run("score", "groups.jsonl", "--config", "rewards.yaml", *arguments)
        done.results = [json.loads(line) for line in done.stdout.splitlines()]
        return done

    def spawn(self, command: Sequence[str], **options: Any) -> Process:
        for ended in [child for child in self._children if child.process.poll() is not None]:
            ended.kill()
            self._children.remove(ended)
        self._children.append(ManagedProcess(command, env=self.env, cwd=self.folder, **options))
        return self._children[-1].process

    def spawn_worker(self, kind: str) -> Process:
        with (self.folder / "workers.log").open("a") as log:
            command = [*COMMAND, "worker", "--config", "rewards.yaml", "--kind", kind]
            if self.env["REWARDLINE_BROKER_URL"] and kind != "gpu":
                # What that command goes on to run. This saves each worker a second of imports.
                command = worker_command(kind, "--config=rewards.yaml")
            return self.spawn(command, stdout=log, stderr=log)

    def start_workers(self, *kinds: str) -> list[Process]:
        migrate(self.database)
        started = [self.spawn_worker(kind) for kind in kinds]
        self.await_workers(started)
        self.workers += started
        return started

    def await_workers(self, started: Sequence[Process]) -> None:
        def all_answer() -> bool:
            assert all(worker.poll() is None for worker in started), (self.folder / "workers.log").read_text()
            with self.database.read() as connection:
                names = " ".join(each["worker"] for each in live_workers(connection))
            return all(f"-{worker.pid}-" in names for worker in started)

        eventually(all_answer, 180)  # a GPU worker imports torch, which is slow on a busy machine

    def sql(self, query: str, **parameters: object) -> Any:
        with self.database.write() as connection:
            result = connection.execute(text(query), parameters)
            return [tuple(row) for row in result] if result.returns_rows else None

    def processes(self) -> list[psutil.Process]:
        """Every live process that was started for this home."""
        found = []
        for process in psutil.process_iter(["environ", "status", "cmdline", "cwd"]):
            info = process.info
            ours = (info["environ"] or {}).get("REWARDLINE_HOME") == str(self.home)
            if (ours or info["cwd"] == str(self.home / "stack")) and info["status"] != psutil.STATUS_ZOMBIE:
                found.append(process)
        return found


def rubric(advantage: str = "dr_grpo", **components: Any) -> dict[str, Any]:
    return {"components": components, "advantage": {"estimator": advantage}}


def group(*completions: Any, **fields: Any) -> dict[str, Any]:
    return {"prompt": "What is 2 + 2?", "completions": list(completions), **fields}
