"""Rollouts that are scored one at a time. One thread stores and polls for all of a process's callers."""

import logging
import threading
import time
from collections.abc import Iterator
from concurrent.futures import InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from rewardline._pipeline.client.backlog import SAY_SO_AFTER_SECONDS, why_waiting
from rewardline._pipeline.client.polling import Poller, RolloutFuture
from rewardline._pipeline.client.rollout_transport import PreparedSubmit, RolloutTransport
from rewardline._pipeline.common.errors import RewardlineError
from rewardline._pipeline.common.sizes import in_parts
from rewardline._pipeline.rollouts.results import RolloutResult
from rewardline._pipeline.store.queue.singles_bulk import RolloutSubmission

log = logging.getLogger("rewardline")

MOST_IN_A_COMMIT = 512


@dataclass(eq=False)
class PendingRollout:
    submission: RolloutSubmission
    result: RolloutFuture = field(default_factory=RolloutFuture)

    def end(self, end: RolloutResult | BaseException) -> None:
        with suppress(InvalidStateError):  # its caller has stopped waiting
            if isinstance(end, BaseException):
                self.result.set_exception(end)
            else:
                self.result.set_result(end)


class RolloutBatcher:
    def __init__(self, rollout_transport: RolloutTransport) -> None:
        self._rollouts = rollout_transport
        self._news = threading.Condition()
        self._new: list[PendingRollout] = []
        self._placed: dict[PendingRollout, int] = {}
        # Kept until it is confirmed: only the same delivery knows what it may have stored already.
        self._under_way: tuple[list[PendingRollout], PreparedSubmit] | None = None
        self._thread: threading.Thread | None = None
        self._closed = False

    def add(self, submission: RolloutSubmission) -> RolloutFuture:
        """Cancelling the future ends the polling; the rollout is scored all the same."""
        call = PendingRollout(submission)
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
        wait, look_at = Poller("rollouts", None), 0.0
        while True:
            with self._news:
                if self._closed or not (self._new or self._placed):
                    abandoned, self._thread = [*self._new, *self._placed], None
                    break
                if not self._new:
                    self._news.wait(look_at - time.monotonic())
                waiting = bool(self._new)
            if waiting:
                if not self._placed:
                    look_at = time.monotonic() + Poller("rollouts", None).pause()
                if wait.tolerantly(partial(self._store, wait)):
                    wait = Poller("rollouts", None)
                else:
                    time.sleep(wait.pause())
            if self._placed and time.monotonic() >= look_at:
                started = time.monotonic()
                wait.tolerantly(self._look)
                # A look at many calls is costly, and must leave the callers and workers their share.
                look_at = time.monotonic() + max(wait.pause(), 2 * (time.monotonic() - started))
        if unstored := sum(not call.result.stored for call in abandoned):
            log.warning("the client was closed before %d of its rollouts were stored", unstored)
        for call in abandoned:
            call.end(RewardlineError("this client is closed"))

    def _admitted(self) -> Iterator[PendingRollout]:
        """Those whose runs are below `max_backlog`."""
        room: dict[str, float] = {}
        for call in self._new.copy():
            if (run := call.submission.run) not in room:
                room[run] = self._rollouts.room(run)
            if room[run] > 0:
                room[run] -= len(call.submission.rubric.components)
                yield call

    def _store(self, wait: Poller) -> bool:
        calls = self._new[:1]
        try:
            if self._under_way is None:
                admitted = islice(self._admitted(), MOST_IN_A_COMMIT)
                if not (
                    calls := next(in_parts(admitted, lambda call: call.submission.single.total_bytes), [])
                ):
                    wait.warn_after(SAY_SO_AFTER_SECONDS, why_waiting(self._new[0].submission.run))
                    return False
                self._under_way = calls, self._rollouts.prepare_submit([call.submission for call in calls])
            calls, deliver = self._under_way
            for call, place in zip(calls, deliver(), strict=True):
                if isinstance(place, int):
                    self._placed[call], call.result.stored = place, True
                else:
                    call.end(place)
        except Poller.TRANSIENT:
            raise
        except Exception as error:
            self._fail(calls, error)
        self._under_way = None
        with self._news:
            stored = set(calls)
            self._new = [call for call in self._new if call not in stored]
        return True

    def _look(self) -> None:
        try:
            refs = [(place, call.submission.compared) for call, place in self._placed.items()]
            found = self._rollouts.fetch_results(refs, next(iter(self._placed)).submission.run)
            for call, result in zip(self._placed, found, strict=True):
                if result:
                    call.end(result)
            self._placed = {call: place for call, place in self._placed.items() if not call.result.done()}
        except Poller.TRANSIENT:
            raise
        except Exception as error:
            self._fail(list(self._placed), error)
            self._placed = {}

    def _fail(self, calls: list[PendingRollout], error: Exception) -> None:
        for call in calls:
            call.end(error)
