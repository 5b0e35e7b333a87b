"""Where single rollouts are handed in and their results picked up, many at a time."""

from collections.abc import Callable, Sequence
from typing import Protocol

from rewardline._pipeline.client.session import Session
from rewardline._pipeline.common.errors import InputError, RewardlineError
from rewardline._pipeline.rollouts.results import RolloutResult
from rewardline._pipeline.store.queue import poll, singles
from rewardline._pipeline.store.queue.poll import RolloutRef
from rewardline._pipeline.store.queue.singles_bulk import RolloutSubmission

PreparedSubmit = Callable[[], list[int | InputError]]
"""Stores rollouts, and gives each one's id or refusal. Called again after StoreUnavailable, it stores
nothing twice, even if the first call did commit."""


class RolloutTransport(Protocol):
    def room(self, run: str) -> float:
        """How many more scores the run may have pending."""

    def prepare_submit(self, submissions: Sequence[RolloutSubmission]) -> PreparedSubmit: ...

    def fetch_results(
        self, refs: Sequence[RolloutRef], run: str
    ) -> list[RolloutResult | RewardlineError | None]:
        """None for each rollout that is not ready. `run` is one of those that wait."""


class StoreRolloutTransport:
    def __init__(self, session: Session, details: bool = False) -> None:
        self._session, self._details = session, details

    def room(self, run: str) -> float:
        if (left := self._session.room_for_singles.left(run)) <= 0:
            self._session.check_health(run)
        return left

    def prepare_submit(self, submissions: Sequence[RolloutSubmission]) -> PreparedSubmit:
        places: list[int | InputError] = []

        def deliver() -> list[int | InputError]:
            nonlocal places
            for run in {submission.run for submission in submissions}:
                self._session.register_run(run)
            with self._session.database.write() as connection:
                places, backlog = singles.add_rollouts(connection, submissions, places, self._session.setup)
            self._session.send(backlog)
            for submission in submissions:
                self._session.room_for_singles.use(submission.run, len(submission.rubric.components))
            return places

        return deliver

    def fetch_results(
        self, refs: Sequence[RolloutRef], run: str
    ) -> list[RolloutResult | RewardlineError | None]:
        with self._session.database.read() as connection:
            found = poll.rollout_results(connection, refs, self._details)
        if not all(found):
            self._session.check_health(run)
        return found
