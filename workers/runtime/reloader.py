"""A shared worker's part in `reload`. It reads its own file again, and takes nothing from the request."""

import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from rewardline._pipeline.common.errors import ConfigError, RewardlineError
from rewardline._pipeline.common.processes import ManagedProcess, how_it_ended
from rewardline._pipeline.common.settings import Settings
from rewardline._pipeline.common.worker_kinds import CODE_QUEUE, JUDGE_QUEUE, RULES_QUEUE
from rewardline._pipeline.config.file import Config
from rewardline._pipeline.config.loading import load_config
from rewardline._pipeline.config.setups import key_digests, worker_id
from rewardline._pipeline.embedded.home import READY
from rewardline._pipeline.embedded.services import worker_command
from rewardline._pipeline.store.db.connection import Database, StoreUnavailable
from rewardline._pipeline.store.fleet import heartbeats

log = logging.getLogger("rewardline")

_SECTIONS = {RULES_QUEUE: "versions.", CODE_QUEUE: "versions.", JUDGE_QUEUE: "endpoints."}


def tidy_after_restart(snapshot: Path) -> None:
    """The children that this process had before are dead, and only it can collect them."""
    snapshot.unlink()
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


class Reloader:
    """It first loads the new file in another process. Only when all workers could does it become that."""

    def __init__(self, name: str, queue: str, config: Config, file: str, database: Database) -> None:
        self._name, self._queue, self._config, self._file, self._database = (
            name,
            queue,
            config,
            file,
            database,
        )
        self.meanings = self._meanings_of(config)
        self._request: str | None = None
        self._rehearsed: tuple[str, Config] | None = None
        self._successor: Config | None = None
        self._stops = 0

    def heed(self, request: dict[str, Any]) -> None:
        if request["id"] != self._request:
            self._request = request["id"]
            threading.Thread(target=self._answer, args=[request["id"]], name="reload", daemon=True).start()
        elif request["go"] and self._rehearsed and self._rehearsed[0] == request["id"] and not self._stops:
            self._successor, self._rehearsed = self._rehearsed[1], None
            log.info("finishing what it holds, to take up %s", self._file)
            os.kill(os.getpid(), signal.SIGTERM)

    def stopping(self) -> None:
        self._stops += 1

    def restart_if_asked(self) -> None:
        """As the same process, so that whatever started it sees no exit. Not if that has asked it to stop."""
        if self._successor and self._stops == 1:
            descriptor, snapshot = tempfile.mkstemp(".json", "rewardline-")
            with open(descriptor, "w") as file:
                json.dump(self._successor.snapshot(), file)
            logging.shutdown()
            sys.stdout.flush()
            command = worker_command(self._queue, f"--config={self._file}", f"--snapshot={snapshot}")
            os.execv(command[0], command)

    def _meanings_of(self, config: Config) -> dict[str, str]:
        every = config.resource_fingerprints(Settings.from_environment().home)
        return {key: every[key] for key in every if key.startswith(_SECTIONS.get(self._queue, "models."))}

    def _answer(self, request: str) -> None:
        answer: dict[str, Any] = {"id": request}
        try:
            config = load_config(self._file).replacing(self._config)
            answer["meanings"] = self._meanings_of(config)
            answer["keys"] = key_digests(config) if self._queue == JUDGE_QUEUE else {}
            answer["changed"] = worker_id(config, self._queue) != worker_id(self._config, self._queue)
            if answer["changed"]:
                self._rehearse(config)
                self._rehearsed = request, config
        except (RewardlineError, OSError) as error:
            answer["problem"] = str(error)
        with suppress(StoreUnavailable), self._database.write() as connection:
            heartbeats.answer(connection, self._name, answer)

    def _rehearse(self, config: Config) -> None:
        name = self._queue.partition(".")[2]
        if name and (name not in config.sections.models or self._config.sections.models[name].is_exclusive):
            raise config.error(
                ["models", name], "this model cannot be changed while it runs; restart its worker"
            )
        with tempfile.TemporaryDirectory() as folder:
            snapshot, status = Path(folder, "config.json"), Path(folder, "status")
            snapshot.write_text(json.dumps(config.snapshot()))
            command = worker_command(
                self._queue, f"--snapshot={snapshot}", f"--status={status}", "--rehearse"
            )
            rehearsal = ManagedProcess(command, stdout=subprocess.DEVNULL)
            code = rehearsal.process.wait()
            rehearsal.kill()
            found = (
                status.read_text("utf-8") if status.exists() else f"loading ended with {how_it_ended(code)}"
            )
        if found != READY:
            raise ConfigError(found)
