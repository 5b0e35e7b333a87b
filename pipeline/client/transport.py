"""All that the two clients do, short of waiting, on a store or through a gateway.

Arguments are checked here, so that both ways refuse the same calls in the same words. Only submitting
may block for long.
"""

import os
import secrets
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Protocol, Self, TypeVar

from pydantic import TypeAdapter

from rewardline._pipeline.allocation.history import History, Query, require_score
from rewardline._pipeline.allocation.planning import Plan, plan
from rewardline._pipeline.allocation.request import checked_prompts, checked_request
from rewardline._pipeline.client.polling import RolloutFuture
from rewardline._pipeline.client.rollout_batcher import RolloutBatcher
from rewardline._pipeline.common.errors import InputError, RewardlineError
from rewardline._pipeline.common.validation import checked_argument
from rewardline._pipeline.config.routes import Routes
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.results import GroupResult
from rewardline._pipeline.scoring.groups import (
    LARGEST_GROUP,
    CheckedGroup,
    Count,
    Group,
    Identifier,
    check_groups,
    check_placed,
)
from rewardline._pipeline.store.queue.singles_bulk import RolloutSubmission

_IDENTIFIER: TypeAdapter[str] = TypeAdapter(Identifier)
_COUNT: TypeAdapter[int] = TypeAdapter(Count)

# A process pool unpickles a client for every task. The copies in a process share their connections.
_of_copies: dict[str, tuple[dict[int, Any], dict[int, threading.Lock]]] = {}


@dataclass(frozen=True)
class ConfigInfo:
    """What a client must know of the configuration. `source` names that in errors."""

    source: str
    rubrics: Mapping[str, Rubric]
    colocated: list[str]
    routes: Routes | None


class Connections(Protocol):
    singles: RolloutBatcher

    def close(self) -> None: ...


Held = TypeVar("Held", bound=Connections)


class Transport(ABC, Generic[Held]):
    def __init__(self, run: str | None, details: bool) -> None:
        self.details = details
        self.run: str = checked_run(_fresh_run_name() if run is None else run)
        self._closed = False
        self._identity = secrets.token_hex(8)
        # By process id. A forked child keeps its parent's entry, since closing it would cut the parent off.
        self._sessions: dict[int, Held] = {}
        self._opening: dict[int, threading.Lock] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_sessions": None, "_opening": None, "_closed": False}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._sessions, self._opening = _of_copies.setdefault(self._identity, ({}, {}))

    def for_run(self, run: Any) -> Self:
        """The same connections, for another run. None is this core's own."""
        if run is None:
            return self
        other = object.__new__(type(self))
        vars(other).update(vars(self), run=checked_run(run))
        return other

    def with_details(self, details: bool) -> Self:
        other = self.for_run(self.run)
        other.details = details
        return other

    @property
    def rubrics(self) -> Mapping[str, Rubric]:
        return self.info.rubrics

    def connect(self) -> None:
        _ = self._connected

    @property
    def is_connected(self) -> bool:
        return os.getpid() in self._sessions

    @property
    def _connected(self) -> Held:
        pid = os.getpid()
        with self._opening.setdefault(pid, threading.Lock()):
            if self._closed:
                raise RewardlineError("this client is closed")
            if pid not in self._sessions:
                self._sessions[pid] = self._open()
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
        return self.submit_checked(check_groups(placed, defaults, self.rubrics, self.info.routes), timeout)

    def collect(self, groups: Iterable[str | int], step: int | None, split: str) -> str:
        if isinstance(groups, str) or not isinstance(groups, Iterable):
            raise InputError("collect takes a list of group ids")
        names = [checked_argument("collect: a group id", _IDENTIFIER, name) for name in groups]
        if len(set(names)) < len(names):
            raise InputError(f"collect: the group '{max(names, key=names.count)}' is named twice")
        step = None if step is None else checked_argument("step", _COUNT, step)
        return self._collect(names, step, checked_argument("split", _IDENTIFIER, split))

    def submission(
        self, fields: dict[str, Any], size: int | None, position: int | None, wait_for_group: bool
    ) -> RolloutSubmission:
        """Check a group's fields with one completion."""
        single = check_placed("score", fields, {}, self.rubrics, self.info.routes)
        rubric = self.rubrics[single.rubric]
        if rubric.needs_siblings and not wait_for_group:
            raise InputError(
                f"score: the rubric '{single.rubric}' needs a rollout's siblings "
                "(`neutral`, `scope: group` or `scope: pair`); pass wait_for_group=True"
            )
        size, position = _place(single.id, size, position)
        if rubric.own_prompts:
            single.prompts = [single.prompt]
            if size > 1 and single.prompt_id is None:
                raise InputError(
                    f"score: the rubric '{single.rubric}' has `own_prompts`, so pass the task's `prompt_id`, "
                    "which tells this group from one that a resumed step sends under the same id"
                )
        if single.id is None:  # named here, so that the store knows it if it is sent again
            single.id, position = secrets.token_hex(8), 0
        return RolloutSubmission(self.run, single, rubric, size, position, bool(wait_for_group))

    def add_rollout(
        self, fields: dict[str, Any], size: int | None, position: int | None, wait_for_group: bool
    ) -> RolloutFuture:
        return self._connected.singles.add(self.submission(fields, size, position, wait_for_group))

    def allocation(self, prompts: Any, *arguments: Any, **options: Any) -> Callable[[], Plan]:
        """Check the arguments once, for a call that may be tried again."""
        request = checked_request(checked_prompts(prompts), *arguments, **options)
        require_score(request.success, {name for each in self.rubrics.values() for name in each.weights})
        return partial(plan, self.run, request, self.history)

    def run_of(self, batch_id: str) -> str:
        return self._run_of(checked_argument("batch", _IDENTIFIER, batch_id))

    @property
    @abstractmethod
    def info(self) -> ConfigInfo: ...

    @abstractmethod
    def _open(self) -> Held: ...

    @abstractmethod
    def submit_checked(self, groups: Sequence[CheckedGroup], timeout: float | None = None) -> str: ...

    @abstractmethod
    def _collect(self, names: list[str], step: int | None, split: str) -> str: ...

    @abstractmethod
    def _run_of(self, batch_id: str) -> str: ...

    @abstractmethod
    def poll(self, batch_id: str, run: str) -> list[GroupResult] | None: ...

    @abstractmethod
    def newly_done(self, batch_id: str, run: str, seen: set[int]) -> list[GroupResult] | None:
        """Results not in `seen`, which it updates. None if more are to come, and [] if none are."""

    @abstractmethod
    def close_batch(self, batch_id: str) -> None: ...

    @abstractmethod
    def history(self, query: Query) -> History: ...

    @abstractmethod
    def lend(self, loan_id: str, models: list[str]) -> None:
        """Begin or renew a loan of the GPU."""

    @abstractmethod
    def end_loan(self, loan_id: str) -> None: ...

    @abstractmethod
    def borrowers(self) -> list[tuple[str, str, str | None]]:
        """The model, state and problem of each live worker of a colocated model."""


AnyTransport = Transport[Any]


def checked_run(run: Any) -> str:
    return str(checked_argument("run", _IDENTIFIER, run))


def _fresh_run_name() -> str:
    return f"run-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"


def _place(group: str | None, size: int | None, position: int | None) -> tuple[int, int | None]:
    if group is None and (size not in (None, 1) or position):
        raise InputError("score: `size` and `position` need `group`")
    if group is not None and size is None:
        raise InputError("score: `group` needs `size`, the number of its rollouts")
    count = 1 if size is None else checked_argument("score: size", _COUNT, size)
    if not 1 <= count <= LARGEST_GROUP:
        raise InputError(f"score: size: should be from 1 to {LARGEST_GROUP}")
    if position is not None and (position := checked_argument("score: position", _COUNT, position)) >= count:
        raise InputError(f"score: position: should be from 0 to {count - 1}")
    return count, position


def single_group(
    completion: Any,
    length: Any,
    extra: Any,
    scores: Mapping[str, Any] | None,
    images: Any = None,
    **group_fields: Any,
) -> dict[str, Any]:
    """One rollout, in the shape of a group."""
    if not isinstance(scores, Mapping | None):
        raise InputError("score: scores: should map a component's name to a number")
    if images is not None:
        group_fields["images"] = images
    return group_fields | {
        "completions": [completion],
        "lengths": None if length is None else [length],
        "extras": [extra],
        "scores": {name: [score] for name, score in (scores or {}).items()},
    }
