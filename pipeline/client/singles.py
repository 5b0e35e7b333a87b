"""Rollouts that are scored one at a time. One thread stores and polls for all of a process's callers."""

import threading
import time
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field

from pipeline.client.session import Session
from pipeline.client.waiting import Wait
from pipeline.errors import InputError, RewardlineError
from pipeline.results import RolloutResult
from pipeline.store import assembly, reading
from pipeline.store.assembly import Arrival, Placed

MOST_IN_A_COMMIT = 512


@dataclass(eq=False)
class Call:
    arrival: Arrival
    result: Future[RolloutResult] = field(default_factory=Future)

    def end(self, end: RolloutResult | BaseException) -> None:
        with suppress(InvalidStateError):  # its caller has stopped waiting
            if isinstance(end, BaseException):
                self.result.set_exception(end)
            else:
                self.result.set_result(end)


class Singles:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._news = threading.Condition()
        self._new: list[Call] = []
        self._placed: dict[Call, Placed] = {}
        self._thread: threading.Thread | None = None
        self._closed = False

    def add(self, arrival: Arrival) -> Future[RolloutResult]:
        """Cancelling the future ends the polling; the rollout is scored all the same."""
        call = Call(arrival)
        with self._news:
            if self._closed:
                raise RewardlineError("this client is closed")
            self._new.append(call)
            self._news.notify()
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="rewardline-singles", daemon=True)
                self._thread.start()
        return call.result

    def close(self) -> None:
        with self._news:
            self._closed, thread = True, self._thread
            self._news.notify()
        if thread:
            thread.join()

    def _serve(self) -> None:
        wait, look_at = Wait("rollouts", None), 0.0
        while True:
            with self._news:
                if self._closed or not (self._new or self._placed):
                    abandoned, self._thread = [*self._new, *self._placed], None
                    break
                if not self._new:
                    self._news.wait(look_at - time.monotonic())
                calls = self._new[:MOST_IN_A_COMMIT]
            if calls:
                if not self._placed:
                    look_at = time.monotonic() + Wait("rollouts", None).pause()
                if wait.tolerantly(lambda: self._store(calls)):  # noqa: B023
                    wait = Wait("rollouts", None)
                else:
                    time.sleep(wait.pause())
            if self._placed and time.monotonic() >= look_at:
                started = time.monotonic()
                wait.tolerantly(self._look)
                # A look at many calls is costly, and must leave the callers and workers their share.
                look_at = time.monotonic() + max(wait.pause(), 2 * (time.monotonic() - started))
        for call in abandoned:
            call.end(RewardlineError("this client is closed"))

    def _store(self, calls: list[Call]) -> bool:
        session = self._session
        try:
            for run in {call.arrival.run for call in calls}:
                session.state_terms(run)
            with session.database.write() as connection:
                places, backlog = assembly.add_rollouts(connection, [call.arrival for call in calls])
        except Wait.PASSING:
            raise
        except Exception as error:
            self._fail(calls, error)
        else:
            session.send(backlog)
            for call, placed in zip(calls, places, strict=True):
                if isinstance(placed, InputError):
                    call.end(placed)
                else:
                    self._placed[call] = placed
        with self._news:
            del self._new[: len(calls)]
        return True

    def _look(self) -> None:
        try:
            with self._session.database.read() as connection:
                found = [
                    (
                        call,
                        (
                            reading.rollout_result_in_group
                            if call.arrival.compared
                            else reading.rollout_result
                        )(connection, placed, call.arrival.rubric),
                    )
                    for call, placed in self._placed.items()
                ]
            for call, result in found:
                if result:
                    call.end(result)
            self._placed = {call: placed for call, placed in self._placed.items() if not call.result.done()}
            if self._placed:
                self._session.look_after(next(iter(self._placed)).arrival.run)
        except Wait.PASSING:
            raise
        except Exception as error:
            self._fail(list(self._placed), error)
            self._placed = {}

    def _fail(self, calls: list[Call], error: Exception) -> None:
        for call in calls:
            call.end(error)
