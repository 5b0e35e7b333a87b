"""A batch's row: its creation, its members and its states.

A batch goes from FILLING to FILLED to FINAL, or through ABANDONED if its last parts will never come.
While it has an `open_digest`, a second attempt to create it finds the first.
"""

import uuid
from collections.abc import Collection, Mapping, Sequence
from enum import Enum
from functools import cache
from typing import Any

from sqlalchemy import Connection, Executable, Text, bindparam, case, literal, select, true, update

from rewardline._pipeline.common.json_values import to_json
from rewardline._pipeline.store.db.dialects import Record, in_ids, insert_rows, now, text_pairs, upsert
from rewardline._pipeline.store.db.tables import batches, members

SILENCE_SECONDS = 3600
_LONG_AGO = 0.0


class BatchState(Enum):
    FILLING = "more of its groups are awaited"
    ABANDONED = "the rest will not come, and an aggregator is to end it"
    FILLED = "it has all its groups, and they are being scored and aggregated"
    FINAL = "its results will never change"


# No column holds the state. An abandoned batch is stored as one whose submitter has long been silent.
_COLUMNS: dict[BatchState, dict[str, Any]] = {
    BatchState.FILLING: {"filling_at": now()},
    BatchState.ABANDONED: {"filling_at": literal(_LONG_AGO)},
    BatchState.FILLED: {"filling_at": None},
    BatchState.FINAL: {"filling_at": None, "open_digest": None, "finished_at": now()},
}
ENTER = {state: update(batches).where(in_ids(batches.c.id)).values(each) for state, each in _COLUMNS.items()}
"""For each state, the statement that puts the batches `ids` in it."""

awaits_parts = batches.c.filling_at.is_not(None)
"""FILLING or ABANDONED."""


def state_of(batch: Record) -> BatchState:
    if batch.filling_at is not None:
        return BatchState.ABANDONED if batch.filling_at == _LONG_AGO else BatchState.FILLING
    return BatchState.FILLED if batch.finished_at is None else BatchState.FINAL


def set_state(connection: Connection, batch_ids: Collection[str], state: BatchState) -> None:
    """Setting FILLING again says that the submitter is still there."""
    connection.execute(ENTER[state], {"ids": batch_ids})


def new_batch_id() -> str:
    return uuid.uuid4().hex


def create_batches(
    connection: Connection, runs: Mapping[str, str], state: BatchState, digest: str | None = None
) -> Sequence[str]:
    """The only way that a batch is created. `runs` has each one's run, by its id.

    Returns the ids of those created, which leave out any whose id or `digest` another batch has.
    """
    statement = _create(connection.dialect.name, state)
    return connection.scalars(statement, {"runs": to_json(runs), "digest": digest}).all()


@cache
def _create(dialect: str, state: BatchState) -> Executable:
    given = text_pairs("runs").c
    row: dict[str, Any] = {
        "id": given.key,
        "run": given.value,
        "open_digest": bindparam("digest", type_=Text),
    }
    row |= {"created_at": now(), **_COLUMNS[state]}
    row = {name: value for name, value in row.items() if value is not None}
    # Without a WHERE, SQLite takes ON CONFLICT for the start of a join's condition.
    rows = select(*(value.label(name) for name, value in row.items())).where(true())
    statement = upsert(dialect, batches).from_select(list(row), rows)
    return statement.on_conflict_do_nothing().returning(batches.c.id)


def add_members(connection: Connection, batch_id: str, group_ids: Sequence[int], start: int = 0) -> None:
    rows = [
        {"batch_id": batch_id, "ordinal": n, "group_id": group_id}
        for n, group_id in enumerate(group_ids, start)
    ]
    if rows:
        insert_rows(connection, members, rows)


def stop_filling(connection: Connection, batch_id: str) -> None:
    """Nothing attaches to it any more, and if it still awaits parts it is ABANDONED."""
    stopped = {"open_digest": None, "filling_at": case((awaits_parts, _LONG_AGO))}
    connection.execute(update(batches).where(batches.c.id == batch_id).values(stopped))


def end_abandoned(connection: Connection) -> Sequence[str]:
    """Take as FILLED the batches that are ABANDONED, or whose submitter is long gone."""
    silent = select(batches.c.id).where(batches.c.filling_at < now() - SILENCE_SECONDS)
    ids = connection.scalars(silent.with_for_update(key_share=True, skip_locked=True)).all()
    if ids:
        connection.execute(ENTER[BatchState.FILLED].values(open_digest=None), {"ids": ids})
    return ids
