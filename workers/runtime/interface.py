"""The one interface between the claim, score, record loop and whatever scores."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

from rewardline._pipeline.components.base import Component
from rewardline._pipeline.rollouts.types import Rollout, Verdict


@dataclass(frozen=True)
class Job:
    """Rollouts that are scored together: one, or under `scope: group` a group's."""

    rollouts: list[Rollout]
    run: str = ""
    postponements: int = 0
    """How often it has gone back to the queue with the blame."""


@dataclass(frozen=True)
class Postponed:
    """Nothing can score the job now. It goes back to the queue."""

    reason: str
    seconds: float
    blamed: bool = False
    """Other jobs succeeded meanwhile, so the cause may lie in this one."""


class WorkerBroken(Exception):
    """A job's future fails with this when nothing more can be scored here. The worker then exits."""


ScoreFuture = Future[Any]
"""Ends with an Outcome for each of the job's rollouts, or with Postponed. The loop may cancel it."""


Finding = tuple[str, str, bool]
"""A key of the file, what happened when it was tried, and whether it works."""


class Scorer(Protocol):
    """Scores one component of one rubric."""

    def room(self, held: int) -> int:
        """How many more jobs to claim while `held` are unfinished; 0 when they could not start soon."""

    def start(self, jobs: Sequence[Job]) -> list[ScoreFuture]: ...


class VerdictStore(Protocol):
    def find(self, requests: Sequence[str], fingerprints: Sequence[str]) -> dict[str, Verdict]: ...

    def keep(self, verdict: Verdict, then: Callable[[], object] | None = None) -> None:
        """Store it soon, and no later than the outcomes that follow."""

    def charge(self, run: str, tokens: int, cost: float) -> None: ...


class Backend(Protocol):
    """What one kind of worker owns: processes, connections or a model. Making one may raise ConfigError."""

    def scorer(self, name: str, component: Component, verdicts: VerdictStore) -> Scorer: ...

    def check(self) -> list[Finding]:
        """Try each thing once, for `check`."""

    def close(self) -> None: ...


def resolve(pending: ScoreFuture, result: Any) -> None:
    with suppress(InvalidStateError):  # cancelled meanwhile
        pending.set_result(result)
