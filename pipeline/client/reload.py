"""`reload`: every worker first shows that it can load the new file, and only then does any take it up."""

import secrets
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

from rewardline._pipeline.client.polling import Poller
from rewardline._pipeline.common.errors import ConfigError, RewardlineError
from rewardline._pipeline.common.settings import Settings
from rewardline._pipeline.config.file import Config
from rewardline._pipeline.config.setups import key_digests
from rewardline._pipeline.embedded.home import Home
from rewardline._pipeline.embedded.reloading import new_workers, running_clients
from rewardline._pipeline.store.db.connection import Database
from rewardline._pipeline.store.db.dialects import Record
from rewardline._pipeline.store.fleet.heartbeats import ask, shared_workers
from rewardline._pipeline.store.rows.runs import replace_fingerprints

LOAD_SECONDS = 900


def reload_workers(config: Config, settings: Settings, database: Database) -> list[str]:
    """Returns what has changed, in words."""
    running = running_clients(Home(settings.home))
    clients = {name: each for name, each in running.items() if each.file == config.file}
    shared = SharedReload(database)
    if not (clients or shared.workers):
        others = ", ".join(sorted({each.file or "a config that is no file" for each in running.values()}))
        hint = f"those in {settings.home} use {others}" if others else "a new client reads it as it is"
        raise RewardlineError(f"no running worker uses {config.source}; {hint}")
    meanings, said = config.resource_fingerprints(settings.home), []
    with ExitStack() as stack:
        try:
            shared.rehearse(config, meanings)
            new = stack.enter_context(new_workers(config, settings, clients)) if clients else None
        except (RewardlineError, TimeoutError) as error:
            raise ConfigError(f"{error}\nnothing was reloaded; the workers go on as they were") from None
        if new:
            new.take_over()
            before = [each.meanings for each in clients.values()]
            with database.write() as connection:
                replace_fingerprints(connection, before, meanings)
            workers = new.membership.enrolment.workers
            replaced = {
                queue
                for each in clients.values()
                for queue in each.workers
                if each.workers[queue] != workers.get(queue)
            }
            said += _changes(before, meanings) + [
                f"replaced the {queue} worker" for queue in sorted(replaced)
            ]
    return list(dict.fromkeys(said + shared.restart() + shared.kept_keys(key_digests(config))))


class SharedReload:
    """Each shared worker reads its own copy of the file, so this command chooses no code either."""

    def __init__(self, database: Database) -> None:
        self._database, self._id = database, secrets.token_hex(8)
        self.workers = self._live()
        self._answers: dict[str, Any] = {}

    def rehearse(self, config: Config, meanings: Mapping[str, str]) -> None:
        self._ask(self.workers, go=False)
        late = "a worker has not loaded its file after {:g} s"
        Poller("the workers", LOAD_SECONDS, late).until(self._all_answered)
        for name, answer in self._answers.items():
            if problem := answer.get("problem"):
                raise ConfigError(f"{name}: {problem}")
            for key, theirs in answer["meanings"].items():
                # Models have paths of their own on each machine, and this one may lack a function's file.
                if not key.startswith("models.") and (meanings.get(key) or theirs) != theirs:
                    raise ConfigError(
                        f"{name}: its {_named(key)} is not that of {config.source}; copy the files to it"
                    )

    def restart(self) -> list[str]:
        changed = [name for name, answer in self._answers.items() if answer["changed"]]
        self._ask(changed, go=True)

        def all_are_back() -> bool | None:
            return {*map(_process, changed)} <= {*map(_process, self._live().keys() - changed)} or None

        try:
            Poller("the workers", LOAD_SECONDS).until(all_are_back)
        except TimeoutError:
            raise RewardlineError("a worker has not come back; see `rewardline status` and its log") from None
        return [
            *(
                line
                for name in changed
                for line in _changes([self.workers[name].meanings], self._answers[name]["meanings"])
            ),
            *(f"reloaded {name}" for name in changed),
        ]

    def kept_keys(self, ours: Mapping[str, str]) -> list[str]:
        return [
            f"{name} keeps its own {variable}, which differs from yours; to change that, restart it"
            for name, answer in self._answers.items()
            for variable, digest in answer["keys"].items()
            if ours.get(variable, digest) != digest
        ]

    def _live(self) -> dict[str, Record]:
        with self._database.read() as connection:
            return {each.name: each for each in shared_workers(connection)}

    def _ask(self, names: Iterable[str], go: bool) -> None:
        with self._database.write() as connection:
            ask(connection, list(names), {"id": self._id, "go": go})

    def _all_answered(self) -> bool | None:
        asked = [each for name, each in self._live().items() if name in self.workers]
        if any(each.request and each.request["id"] != self._id for each in asked):
            raise RewardlineError("another `reload` has begun")
        self._answers = {
            each.name: each.answer for each in asked if each.answer and each.answer["id"] == self._id
        }
        return len(self._answers) == len(asked) or None


def _process(worker: str) -> tuple[str, str]:
    """A worker's name, less the part that is new at each start."""
    ours, _, host = worker.partition("@")
    return ours.rpartition("-")[0], host


def _named(key: str) -> str:
    return key.replace("versions.", "functions.", 1) if key.startswith("versions.") else key


def _changes(before: Iterable[Mapping[str, str]], now: Mapping[str, str]) -> list[str]:
    return [
        f"{_named(key)}: {old.get(key) or 'absent'} -> {meaning}"
        if key.startswith("versions.")
        else f"{key}: changed"
        for old in before
        for key, meaning in now.items()
        if old.get(key) != meaning and not key.startswith("functions.")
    ]
