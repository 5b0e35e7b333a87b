"""Trainers' loans of their GPUs, and what the workers that borrow them, or serve judges, are doing.

A worker says `waking` before it looks at the loans for the last time, and a trainer ends its loan before
it looks at the workers. So either the worker sees no loan, or the trainer waits for it.
"""

from collections.abc import Collection, Sequence
from typing import Literal

from sqlalchemy import Connection, bindparam, delete, select

from rewardline._pipeline.store.db.dialects import Record, insert_rows, now, upsert
from rewardline._pipeline.store.db.tables import gpu_loans, model_servers
from rewardline._pipeline.store.fleet.heartbeats import GONE_AFTER_SECONDS

LOAN_SECONDS = 10

GpuState = Literal["free", "waking", "awake", "freeing", "failed"]

_LENT = (
    select(gpu_loans.c.id)
    .where(gpu_loans.c.model == bindparam("model"), gpu_loans.c.expires_at > now())
    .limit(1)
)
_ALIVE = (
    select(model_servers)
    .where(model_servers.c.seen_at > now() - GONE_AFTER_SECONDS)
    .order_by(model_servers.c.id)
)


def lend(connection: Connection, loan: str, models: Collection[str]) -> None:
    """Make the loan, or renew it."""
    until = connection.execute(select(now() + LOAN_SECONDS)).scalar_one()
    insert_rows(
        connection,
        gpu_loans,
        [{"id": loan, "model": name, "expires_at": until} for name in models],
        replace=True,
    )


def end_loan(connection: Connection, loan: str) -> None:
    connection.execute(
        delete(gpu_loans).where((gpu_loans.c.id == loan) | (gpu_loans.c.expires_at < now() - 3600))
    )


def is_lent(connection: Connection, model: str) -> bool:
    return connection.scalar(_LENT, {"model": model}) is not None


def publish(
    connection: Connection,
    server: str,
    model: str,
    colocated: bool,
    state: GpuState,
    address: str | None,
    problem: str | None,
) -> None:
    news = {"state": state, "address": address, "problem": problem, "seen_at": now()}
    row = upsert(connection.dialect.name, model_servers).values(
        id=server, model=model, colocated=colocated, **news
    )
    connection.execute(row.on_conflict_do_update(index_elements=["id"], set_=news))


def withdraw(connection: Connection, server: str) -> None:
    gone = (model_servers.c.id == server) | (model_servers.c.seen_at < now() - 3600)
    connection.execute(delete(model_servers).where(gone))


def live_servers(connection: Connection) -> Sequence[Record]:
    return connection.execute(_ALIVE).all()
