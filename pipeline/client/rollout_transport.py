"""Where single rollouts are handed in and their results picked up, many at a time."""

from collections.abc import Callable, Sequence
from typing import Protocol

from rewardline._pipeline.client.session import Session
from rewardline._pipeline.common.errors import InputError, RewardlineError
from rewardline._pipeline.rollouts.results import RolloutResult
from rewardline._pipeline.store.queue import poll, singles
from rewardline._pipeline.store.queue.poll import Ticket
from rewardline._pipeline.store.queue.singles_bulk import Arrival

Delivery = Callable[[], list[int | InputError]]
"""Stores rollouts, and gives each one's id or refusal. Called again after StoreUnavailable, it stores
nothing twice, even if the first call did commit."""


class Desk(Protocol):
    def room(self, run: str) -> float:
        """How many more scores the run may owe."""

    def delivery(self, arrivals: Sequence[Arrival]) -> Delivery: ...

    def look(self, tickets: Sequence[Ticket], run: str) -> list[RolloutResult | RewardlineError | None]:
        """None for each rollout that is not ready. `run` is one of those that wait."""


class StoreDesk:
    def __init__(self, session: Session) -> None:
        self._session = session

    def room(self, run: str) -> float:
        if (left := self._session.room_for_singles.left(run)) <= 0:
            self._session.look_after(run)
        return left

    def delivery(self, arrivals: Sequence[Arrival]) -> Delivery:
        places: list[int | InputError] = []

        def deliver() -> list[int | InputError]:
            nonlocal places
            for run in {arrival.run for arrival in arrivals}:
                self._session.state_terms(run)
            with self._session.database.write() as connection:
                places, backlog = singles.add_rollouts(connection, arrivals, unconfirmed=places)
            self._session.send(backlog)
            for arrival in arrivals:
                self._session.room_for_singles.use(arrival.run, len(arrival.rubric.components))
            return places

        return deliver

    def look(self, tickets: Sequence[Ticket], run: str) -> list[RolloutResult | RewardlineError | None]:
        with self._session.database.read() as connection:
            found = poll.rollout_results(connection, tickets)
        if not all(found):
            self._session.look_after(run)
        return found
