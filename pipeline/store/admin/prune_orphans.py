"""Dropping the runs, lanes and rubrics that nothing uses, while others may be about to use them."""

from collections.abc import Callable, Collection
from functools import partial

from sqlalchemy import Connection, delete, exists, select, update
from sqlalchemy.exc import IntegrityError, OperationalError

from rewardline._pipeline.store.db.connection import Database
from rewardline._pipeline.store.db.pacing import Pace
from rewardline._pipeline.store.db.tables import batches, groups, lanes, rubrics, runs

LOCK_NOT_AVAILABLE = "55P03"
TRIES = 3


def drop_unused_runs(database: Database, run: str | None, pruned: Collection[str]) -> int:
    """A run with no lanes, and not just pruned, is one whose client has yet to submit. It stays."""
    empty = select(lanes.c.run).where(~exists().where(groups.c.run == lanes.c.run)).distinct()
    with database.read() as connection:
        names = {*pruned, *connection.scalars(empty.where(lanes.c.run == run) if run else empty)}
    pace = Pace(database)
    return sum(_unless_wanted(pace, partial(_drop_run, name)) for name in sorted(names))


def drop_unused_rubrics(database: Database) -> int:
    """A run keeps its lanes for as long as it has a group, so a rubric with no lane has no group."""
    with database.read() as connection:
        unused = connection.scalars(select(rubrics.c.hash).except_(select(lanes.c.rubric_hash))).all()
    pace = Pace(database)
    return sum(_unless_wanted(pace, partial(_drop_rubric, each)) for each in unused)


def _drop_run(run: str, connection: Connection) -> bool:
    if connection.scalar(select(exists().where(groups.c.run == run) | exists().where(batches.c.run == run))):
        return False
    # A live client states its budget only once, so that stays.
    connection.execute(update(runs).where(runs.c.name == run).values(tokens=0, cost=0, funded_rollouts=0))
    no_budget = runs.c.name == run, runs.c.budget_tokens.is_(None), runs.c.budget_cost.is_(None)
    gone = [delete(lanes).where(lanes.c.run == run), delete(runs).where(*no_budget)]
    return sum(connection.execute(each).rowcount for each in gone) > 0


def _drop_rubric(rubric_hash: str, connection: Connection) -> bool:
    return connection.execute(delete(rubrics).where(rubrics.c.hash == rubric_hash)).rowcount > 0


def _unless_wanted(pace: Pace, drop: Callable[[Connection], bool]) -> bool:
    """A submitter looks for its lane without locking it, and counts on it until it commits.

    On PostgreSQL the drop therefore stands only once every transaction that has read `lanes` has ended.
    One that needs the dropped rows waits for us, so we time out and give way. SQLite has one writer.
    """
    for _ in range(TRIES):
        with pace.write() as connection:
            postgresql = connection.dialect.name == "postgresql"
            try:
                with connection.begin_nested():
                    if postgresql:
                        connection.exec_driver_sql("SET LOCAL lock_timeout = '200ms'")
                    if (dropped := drop(connection)) and postgresql:
                        connection.exec_driver_sql("LOCK TABLE lanes IN ACCESS EXCLUSIVE MODE")
                return dropped
            except IntegrityError:
                return False
            except OperationalError as error:
                if getattr(error.orig, "sqlstate", None) != LOCK_NOT_AVAILABLE:
                    raise
    return False
