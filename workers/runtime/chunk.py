"""The work that one task has claimed, from its leases to its records."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, Future
from functools import partial
from typing import Any

from rewardline._pipeline.common.counters import SCORE_SECONDS, SCORES
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.turns import turn_count
from rewardline._pipeline.rollouts.types import Failure, Outcome, Rollout, Score
from rewardline._pipeline.scoring.conditions import for_scorer
from rewardline._pipeline.store.db.connection import Database, StoreUnavailable
from rewardline._pipeline.store.queue.budgets import fund, funded_work_is_due, has_budget
from rewardline._pipeline.store.queue.leases import Lane, Lease, Release
from rewardline._pipeline.store.rows.rollouts import load_groups, load_rollouts, rollout_ids
from rewardline._pipeline.store.rows.scores import load_scores
from rewardline._workers.runtime.interface import Job, Postponed, ScoreFuture, Scorer, WorkerBroken
from rewardline._workers.runtime.recorder import Recorder
from rewardline._workers.runtime.score_rows import rows_of

log = logging.getLogger("rewardline")

STAND_ASIDE_SECONDS = 2

Started = tuple[Lease, Job, dict[int, Outcome]]
"""A job, and the outcomes of the lease's other rollouts, which its gate stopped."""


class Chunk:
    def __init__(
        self,
        lane: Lane,
        rubric: Rubric,
        leases: list[Lease],
        size: int,
        recorder: Recorder,
        on_room: Callable[[], None],
    ) -> None:
        self.lane, self.leases = lane, leases
        self.unscored, self._size = len(leases), size
        self.recorded = threading.Event()
        self.postponed: Postponed | None = None
        self.awaits_funds = False
        self.broke: WorkerBroken | None = None
        self._rubric, self._recorder, self._on_room = rubric, recorder, on_room
        self._component = rubric.components[lane.component]
        self._pending: dict[int, ScoreFuture] = {}
        self._unrecorded = {lease.id for lease in leases}
        self._turn_counts: dict[int, int] = {}
        self._tally: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._claimed_at = time.monotonic()

    def start(self, database: Database, scorer: Scorer | Failure) -> None:
        """A Failure in place of a scorer fails all that passes the gate."""
        with database.read() as connection:
            singles = load_rollouts(
                connection, [lease.rollout_id for lease in self.leases if lease.rollout_id]
            )
            groups = load_groups(
                connection, [lease.group_id for lease in self.leases if not lease.rollout_id]
            )
            ids = [*singles, *(rollout.id for group in groups.values() for rollout in group)]
            scores = load_scores(connection, ids if self._rubric.needs[self.lane.component] else [])

        jobs: list[Started] = []
        for lease in self.leases:
            rollouts = [singles[lease.rollout_id]] if lease.rollout_id else groups[lease.group_id]
            if self._component.per_turn:
                self._turn_counts |= {rollout.id: turn_count(rollout.completion) for rollout in rollouts}
            gated, passed = {}, []
            for rollout in rollouts:
                if isinstance(seen := self._for_scorer(rollout, scores[rollout.id]), Outcome):
                    gated[rollout.id] = seen
                else:
                    passed.append(seen)
            if isinstance(scorer, Failure):
                self._settle(lease, gated | {rollout.id: Outcome(scorer) for rollout in passed})
            elif passed:
                jobs.append((lease, Job(passed, self.lane.run, lease.postponements), gated))
            else:
                self._settle(lease, gated)
        if jobs and self._component.costs_money:
            jobs = self._within_budget(database, jobs)
        if jobs and not isinstance(scorer, Failure):
            for (lease, job, gated), pending in zip(jobs, _started(scorer, jobs), strict=True):
                self._pending[lease.id] = pending
                pending.add_done_callback(partial(self._finished, lease, job.rollouts, gated))

    def fail(self, database: Database, failure: Failure) -> None:
        """Without loading the rollouts, since even that may be what kills a worker."""
        for lease in self.leases:
            with database.read() as connection:
                ids = [lease.rollout_id] if lease.rollout_id else rollout_ids(connection, lease.group_id)
            self._settle(lease, dict.fromkeys(ids, Outcome(failure)))

    def _for_scorer(self, rollout: Rollout, scores: Mapping[str, Score]) -> Rollout | Outcome:
        try:
            return for_scorer(self._rubric, self.lane.component, rollout, scores)
        except Exception as error:
            return self._crashed(error)

    def _crashed(self, error: Exception) -> Outcome:
        log.error("could not score %s in run %s", self.lane.component, self.lane.run, exc_info=error)
        return Outcome(Failure.of(error))

    def _within_budget(self, database: Database, jobs: list[Started]) -> list[Started]:
        with database.read() as connection:
            if not has_budget(connection, self.lane.run):
                return jobs
        with database.write() as connection:
            funded = fund(connection, self.lane.run, [lease.group_id for lease, _, _ in jobs])
            # Then what waits for funds has to stand aside, or it would wait for work that it is holding up.
            in_the_way = funded_work_is_due(connection, self.lane.id)
        spent = Outcome(Failure("budget", f"run '{self.lane.run}' has spent its budget"))
        for lease, job, gated in jobs:
            if lease.group_id not in funded:
                self.awaits_funds = not in_the_way
                self._settle(lease, Release(STAND_ASIDE_SECONDS if in_the_way else 0))
            elif not funded[lease.group_id]:
                self._settle(lease, gated | {rollout.id: spent for rollout in job.rollouts})
        return [job for job in jobs if funded.get(job[0].group_id)]

    @property
    def bytes_held(self) -> int:
        return self._size * self.unscored // len(self.leases)

    def held(self) -> list[int]:
        with self._lock:
            return list(self._unrecorded)

    def cancel(self, work_ids: list[int]) -> None:
        for work_id in work_ids:
            if pending := self._pending.get(work_id):
                pending.cancel()

    def report(self) -> dict[str, Any]:
        """The task's result, as Flower shows it."""
        return {
            "run": self.lane.run,
            "step": min(lease.step for lease in self.leases),
            "last_step": max(lease.step for lease in self.leases),
            "component": self.lane.component,
            **self._tally,
        }

    def _finished(
        self, lease: Lease, rollouts: list[Rollout], gated: dict[int, Outcome], pending: ScoreFuture
    ) -> None:
        # A future only logs what its callback raises, and the lease would then be renewed for ever.
        record: dict[int, Outcome] | Release
        try:
            if isinstance(result := pending.result(), Postponed):
                self.postponed = max(self.postponed or result, result, key=lambda each: each.seconds)
                record = Release(result.seconds, result.blamed)
            else:
                record = gated | {rollout.id: each for rollout, each in zip(rollouts, result, strict=True)}
        except CancelledError:
            record = Release()
        except WorkerBroken as error:
            self.broke, record = error, Release(broke_worker=True)
        except Exception as error:
            record = gated | dict.fromkeys((rollout.id for rollout in rollouts), self._crashed(error))
        self._settle(lease, record)

    def _rows(self, rollout_id: int, outcome: Outcome) -> list[dict[str, Any]]:
        try:
            turns = self._turn_counts.get(rollout_id, 0)
            return rows_of(rollout_id, self.lane.component, self._component, outcome, turns)
        except Exception as error:
            return rows_of(rollout_id, self.lane.component, self._component, self._crashed(error))

    def _settle(self, lease: Lease, outcomes: dict[int, Outcome] | Release) -> None:
        record: list[dict[str, Any]] | Release
        if isinstance(outcomes, Release):
            record, words = outcomes, ["released"]
        else:
            rows = [self._rows(*each) for each in outcomes.items()]
            record, words = [row for each in rows for row in each], [_word(each) for each in rows]
            for word in words:
                SCORES.add(self.lane.component, word)
            total, held = time.time() - lease.created_at, time.monotonic() - self._claimed_at
            SCORE_SECONDS.observe(total, self.lane.component)
            for row in record:
                _add_times(row, total, held)
        with self._lock:
            self._tally.update(words)
            self._pending.pop(lease.id, None)  # which lets go of its rollouts
            self.unscored -= 1
            last = not self.unscored
        self._recorder.record((lease, record), partial(self._was_recorded, lease), urgent=last)
        self._on_room()

    def _was_recorded(self, lease: Lease) -> None:
        with self._lock:
            self._unrecorded.discard(lease.id)
            if not self._unrecorded:
                self.recorded.set()


def _started(scorer: Scorer, jobs: list[Started]) -> list[ScoreFuture]:
    """If the scorer raises, each job is started alone, and only those that raise again fail."""
    try:
        return scorer.start([job for _, job, _ in jobs])
    except StoreUnavailable:
        raise
    except Exception as error:
        if len(jobs) > 1:
            return [pending for job in jobs for pending in _started(scorer, [job])]
        failed: ScoreFuture = Future()
        failed.set_exception(error)
        return [failed]


def _add_times(row: dict[str, Any], total: float, held: float) -> None:
    """All but the scorer's own time is waiting. One that failed states none, so it is charged its claim's."""
    own = row["latency"] if row["latency"] is not None else held if row["error_kind"] else 0.0
    row["work_seconds"] = work = min(own, held)
    row["wait_seconds"] = max(0.0, total - work)  # a submitter's clock may be ahead of ours


def _word(rows: list[dict[str, Any]]) -> str:
    if rows[0]["error_kind"]:
        return str(rows[0]["error_kind"])
    return "scored" if any(row["score"] is not None for row in rows) else "not_applicable"
