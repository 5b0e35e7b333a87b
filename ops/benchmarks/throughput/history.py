"""Fills a store with finished work, as a long run leaves it. Rows are written directly, to save time."""

import secrets
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Table, func, select

from rewardline._pipeline.store.db import tables
from rewardline._pipeline.store.db.connection import Database
from rewardline._pipeline.store.db.dialects import insert_rows
from rewardline._pipeline.store.queue.batches import BatchState, create_batches, new_batch_id

GROUPS_IN_A_STEP, GROUP_SIZE = 512, 16
TEXT = "An answer of an earlier step, kept short since only the indexes are read again."


def store_history(database: Database, scores: int) -> None:
    """The store must hold one group already, whose rubric these take."""
    for step in range(-(-scores // (GROUPS_IN_A_STEP * GROUP_SIZE))):
        with database.write() as connection:
            _store_step(connection, step)
    if not database.file:
        with database.read() as connection:  # as the days would have done
            connection.exec_driver_sql("VACUUM ANALYZE")
            connection.exec_driver_sql("CHECKPOINT")


def _store_step(connection: Connection, step: int) -> None:
    first = select(tables.groups).where(
        tables.groups.c.id == select(func.min(tables.groups.c.id)).scalar_subquery()
    )
    model = dict(connection.execute(first).mappings().one()) | {"split": "history", "step": step}
    del model["id"]
    rows = [model | {"name": str(number)} for number in range(GROUPS_IN_A_STEP)]
    group_ids = _inserted(connection, tables.groups, rows)
    places = range(GROUP_SIZE)
    rows = [{"group_id": each, "position": at, "completion": TEXT} for each in group_ids for at in places]
    rollout_ids = _inserted(connection, tables.rollouts, rows)

    bought = {"fingerprint": "earlier", "source": "sim", "tokens": 300, "latency": 0.3}
    score = {"component": "quality", "score": 0.5, "detail": "Score: 50", **bought}
    insert_rows(connection, tables.scores, [{"rollout_id": each, **score} for each in rollout_ids])
    verdict = {"reply": "Score: 50", "created_at": 0, **bought}
    insert_rows(
        connection, tables.verdicts, [{"request": secrets.token_hex(16), **verdict} for _ in rollout_ids]
    )

    [batch_id] = create_batches(connection, {new_batch_id(): str(model["run"])}, BatchState.FINAL)
    done = {"batch_id": batch_id, "state": "done", "status": "done"}
    rows = [{"ordinal": number, "group_id": each, **done} for number, each in enumerate(group_ids)]
    result = {"reward": 0.5, "group_advantage": 0, "advantage": 0, "component_advantages": {"quality": 0}}
    members = _inserted(connection, tables.members, rows)
    insert_rows(
        connection,
        tables.results,
        [{"member_id": each, "position": at, **result} for each in members for at in places],
    )


def _inserted(connection: Connection, table: Table, rows: list[dict[str, Any]]) -> Sequence[int]:
    return insert_rows(connection, table, rows, returning=("id",)).scalars().all()
