"""The worker that takes scored groups to their results."""

from collections.abc import Callable, Collection

from sqlalchemy import Connection

from pipeline.aggregating import aggregate, finish
from pipeline.counters import BATCH_SECONDS
from pipeline.store import aggregation, assembly, batches
from pipeline.store.database import Database
from pipeline.vocabulary import Backlog
from workers.service import Report


class Aggregator:
    threads = 1

    def __init__(self, database: Database) -> None:
        self._database = database

    def run_task(self, on_started: Callable[[], None]) -> Report:
        on_started()
        with self._database.write() as connection:
            ready = aggregation.take_ready(connection)
            if not ready:
                return Report({"groups": 0})
            aggregate(connection, ready)
            final = _finish(connection, {member.batch_id for member in ready})
        return Report(
            {"run": ready[0].run, "step": ready[0].step, "groups": len(ready), "final_batches": final}
        )

    def backlog(self, connection: Connection) -> list[Backlog]:
        return aggregation.ready_backlog(connection)

    def keep_up(self, connection: Connection) -> list[Backlog]:
        if abandoned := batches.end_abandoned(connection):
            _finish(connection, abandoned)
        return assembly.finish_silent(connection)

    def trouble(self) -> None:
        """It depends on nothing but the database."""

    def drain(self, seconds: float) -> None:
        """A task is one short transaction, so there is nothing to cut short."""

    def close(self) -> None:
        """Nothing is held between tasks."""


def _finish(connection: Connection, batch_ids: Collection[str]) -> int:
    final = finish(connection, batch_ids)
    for seconds in final.values():
        BATCH_SECONDS.observe(seconds)
    return len(final)
