"""All that the two clients do, short of waiting. Only submitting may block for long."""

import os
import secrets
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from pydantic import TypeAdapter, ValidationError

from pipeline.client.session import Session
from pipeline.client.singles import Singles
from pipeline.client.submitting import Submitter
from pipeline.config.rubric import Rubric
from pipeline.config.schema import Config
from pipeline.errors import InputError, RewardlineError
from pipeline.groups import LARGEST_GROUP, CheckedGroup, Count, Group, Identifier, check_groups
from pipeline.plain import plain
from pipeline.results import GroupResult, RolloutResult
from pipeline.settings import Settings
from pipeline.store import assembly, batches, reading
from pipeline.validation import cause

_IDENTIFIER: TypeAdapter[str] = TypeAdapter(Identifier)
_COUNT: TypeAdapter[int] = TypeAdapter(Count)

# A process pool unpickles a client for every task. The copies in a process share their connections.
_of_copies: dict[str, tuple[dict[int, "Connected"], dict[int, threading.Lock]]] = {}


class Connected:
    """What a client holds in one process."""

    def __init__(self, config: Config, settings: Settings) -> None:
        self.session = Session(config, settings)
        self.submitter = Submitter(self.session, config.sections.rubrics, config.sections.max_backlog)
        self.singles = Singles(self.session)

    def close(self) -> None:
        self.singles.close()
        self.session.close()


class Core:
    def __init__(self, config: Config, run: str | None) -> None:
        self.config = config
        self.run = _argument("run", _IDENTIFIER, _fresh_run_name() if run is None else run)
        self._settings = Settings.from_environment()
        self._closed = False
        self._identity = secrets.token_hex(8)
        # By process id. A forked child keeps its parent's entry, since closing it would cut the parent off.
        self._sessions: dict[int, Connected] = {}
        self._opening: dict[int, threading.Lock] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_sessions": None, "_opening": None, "_closed": False}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._sessions, self._opening = _of_copies.setdefault(self._identity, ({}, {}))

    @property
    def rubrics(self) -> Mapping[str, Rubric]:
        return self.config.sections.rubrics

    def connect(self) -> None:
        _ = self._connected

    @property
    def session(self) -> Session:
        return self._connected.session

    @property
    def is_connected(self) -> bool:
        return os.getpid() in self._sessions

    @property
    def _connected(self) -> Connected:
        pid = os.getpid()
        with self._opening.setdefault(pid, threading.Lock()):
            if self._closed:
                raise RewardlineError("this client is closed")
            if pid not in self._sessions:
                self._sessions[pid] = Connected(self.config, self._settings)
            return self._sessions[pid]

    def close(self) -> None:
        with self._opening.setdefault(os.getpid(), threading.Lock()):
            self._closed = True
            if session := self._sessions.pop(os.getpid(), None):
                session.close()

    def submit(
        self, groups: Iterable[Group | Mapping[str, Any]], timeout: float | None = None, **defaults: Any
    ) -> str:
        if isinstance(groups, Mapping | str) or not isinstance(groups, Iterable):
            raise InputError("submit takes a list of groups")
        placed = ((f"groups[{index}]", group) for index, group in enumerate(groups))
        return self.submit_checked(check_groups(placed, defaults, self.config.sections.rubrics), timeout)

    def submit_checked(self, groups: Sequence[CheckedGroup], timeout: float | None = None) -> str:
        """One batch. `groups` may be lazy: it is iterated once, and then read in slices."""
        return self._connected.submitter.submit(self.run, groups, timeout)

    def collect(self, groups: Iterable[str | int], step: int, split: str) -> str:
        if isinstance(groups, str) or not isinstance(groups, Iterable):
            raise InputError("collect takes a list of group ids")
        names = [_argument("collect: a group id", _IDENTIFIER, name) for name in groups]
        if len(set(names)) < len(names):
            raise InputError(f"collect: the group '{max(names, key=names.count)}' is named twice")
        key = _argument("split", _IDENTIFIER, split), _argument("step", _COUNT, step)
        with self.session.database.write() as connection:
            batch_id, backlog = assembly.collect(connection, self.run, *key, names)
        self.session.send(backlog)
        return batch_id

    def add_rollout(
        self, fields: dict[str, Any], size: int | None, position: int | None, wait_for_group: bool
    ) -> Future[RolloutResult]:
        """Hand over a group's fields with one completion."""
        rubrics = self.config.sections.rubrics
        [single] = check_groups([("score", fields)], {}, rubrics)
        rubric = rubrics[single.rubric]
        if rubric.needs_siblings and not wait_for_group:
            raise InputError(
                f"score: the rubric '{single.rubric}' needs a rollout's siblings "
                "(`neutral` or `scope: group`); pass wait_for_group=True"
            )
        size, position = _place(single.id, size, position)
        arrival = assembly.Arrival(self.run, single, rubric, size, position, wait_for_group)
        return self._connected.singles.add(arrival)

    def run_of(self, batch_id: str) -> str:
        with self.session.database.read() as connection:
            run = reading.run_of(connection, _argument("batch", _IDENTIFIER, batch_id))
        if run is None:
            raise InputError(f"database {self.session.database} has no batch '{batch_id}'")
        return run

    def poll(self, batch_id: str, run: str) -> list[GroupResult] | None:
        with self.session.database.read() as connection:
            if reading.is_final(connection, batch_id):
                return reading.group_results(connection, reading.done_members(connection, batch_id))
        self.session.look_after(run)
        return None

    def is_final(self, batch_id: str, run: str) -> bool:
        with self.session.database.read() as connection:
            final = reading.is_final(connection, batch_id)
        if not final:
            self.session.look_after(run)
        return final

    def results(self, batch_id: str, start: int, stop: int) -> list[GroupResult]:
        """A page of a final batch."""
        with self.session.database.read() as connection:
            page = reading.done_members_between(connection, batch_id, start, stop)
            return reading.group_results(connection, page)

    def newly_done(self, batch_id: str, run: str, seen: set[int]) -> list[GroupResult] | None:
        """Results not in `seen`, which it updates. None if more are to come, and [] if none are."""
        with self.session.database.read() as connection:
            final = reading.is_final(connection, batch_id)
            fresh = [member for member in reading.done_members(connection, batch_id) if member not in seen]
            results = reading.group_results(connection, fresh)
        seen.update(fresh)
        if results or final:
            return results
        self.session.look_after(run)
        return None

    def close_batch(self, batch_id: str) -> None:
        with self.session.database.write() as connection:
            backlog = batches.close(connection, batch_id)
        self.session.send(backlog)


def _fresh_run_name() -> str:
    return f"run-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"


def _argument(name: str, kind: TypeAdapter[Any], value: Any) -> Any:
    try:
        return kind.validate_python(plain(value))
    except ValidationError as error:
        raise InputError(f"{name}: {cause(error.errors()[0])}") from None
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None


def _place(group: str | None, size: int | None, position: int | None) -> tuple[int, int | None]:
    if group is None and (size not in (None, 1) or position):
        raise InputError("score: `size` and `position` need `group`")
    if group is not None and size is None:
        raise InputError("score: `group` needs `size`, the number of its rollouts")
    count = 1 if size is None else _argument("score: size", _COUNT, size)
    if not 1 <= count <= LARGEST_GROUP:
        raise InputError(f"score: size: should be from 1 to {LARGEST_GROUP}")
    if position is not None and (position := _argument("score: position", _COUNT, position)) >= count:
        raise InputError(f"score: position: should be from 0 to {count - 1}")
    return count, position


def single_group(
    completion: Any, length: Any, extra: Any, scores: Mapping[str, Any] | None, **group_fields: Any
) -> dict[str, Any]:
    """One rollout, in the shape of a group."""
    if not isinstance(scores, Mapping | None):
        raise InputError("score: scores: should map a component's name to a number")
    return group_fields | {
        "completions": [completion],
        "lengths": None if length is None else [length],
        "extras": [extra],
        "scores": {name: [score] for name, score in (scores or {}).items()},
    }
