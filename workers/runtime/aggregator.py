"""The worker that takes scored groups to their results."""

import logging
from collections.abc import Callable, Collection

from sqlalchemy import Connection

from rewardline._pipeline.common.counters import BATCH_SECONDS
from rewardline._pipeline.rollouts.types import Backlog
from rewardline._pipeline.store.db.connection import Database, StoreUnavailable
from rewardline._pipeline.store.db.dialects import Record
from rewardline._pipeline.store.queue import batches, singles
from rewardline._pipeline.store.queue.aggregate import aggregate, finish, ready_backlog, take_ready
from rewardline._pipeline.store.rows.rubrics import UnreadableRubric
from rewardline._workers.runtime.celery_worker import TaskReport
from rewardline._workers.runtime.troubles import Troubles, left_for_another

log = logging.getLogger("rewardline")

SET_ASIDE_SECONDS = 60


class Aggregator:
    threads = 1

    def __init__(self, database: Database) -> None:
        self._database = database
        self._troubles = Troubles()
        """By the batch that is set aside."""

    def run_task(self, on_started: Callable[[], None]) -> TaskReport:
        on_started()
        return self._aggregate()

    def _aggregate(self, only_batch: str | None = None) -> TaskReport:
        """A batch that cannot be done is set aside, for another aggregator, and the others go on."""
        ready: list[Record] = []
        try:
            with self._database.write() as connection:
                found = take_ready(connection, self._troubles.current())
                if not (ready := [each for each in found if only_batch in (None, each.batch_id)]):
                    return TaskReport({"groups": 0})
                aggregate(connection, ready)
                final = _finish(connection, {member.batch_id for member in ready})
        except Exception as error:
            if isinstance(error, StoreUnavailable) or not ready:
                raise
            if len(batch_ids := {member.batch_id for member in ready}) > 1:
                return max(map(self._aggregate, batch_ids), key=lambda report: report.result["groups"])
            if not isinstance(error, UnreadableRubric):
                log.exception("could not aggregate batch %s", ready[0].batch_id)
            self._troubles.note(ready[0].batch_id, left_for_another(ready[0].run, error), SET_ASIDE_SECONDS)
            return TaskReport({"groups": 0})
        steps = [member.step for member in ready if member.run == ready[0].run]
        where = {"run": ready[0].run, "step": min(steps), "last_step": max(steps)}
        others = len(ready) - len(steps)
        return TaskReport(
            where | {"groups": len(steps), "groups_of_other_runs": others, "final_batches": final}
        )

    def backlog(self, connection: Connection) -> list[Backlog]:
        return ready_backlog(connection, self._troubles.current())

    def heartbeat(self, connection: Connection) -> list[Backlog]:
        if abandoned := batches.end_abandoned(connection):
            _finish(connection, abandoned)
        return singles.finish_silent(connection)

    def trouble(self) -> str | None:
        return self._troubles.summary()

    def drain(self, seconds: float) -> None:
        """A task is one short transaction, so there is nothing to cut short."""

    def close(self) -> None:
        """Nothing is held between tasks."""


def _finish(connection: Connection, batch_ids: Collection[str]) -> int:
    final = finish(connection, batch_ids)
    for seconds in final.values():
        BATCH_SECONDS.observe(seconds)
    return len(final)
