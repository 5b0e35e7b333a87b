"""A run's budget and its resources' fingerprints, as its latest client stated them."""

from collections.abc import Mapping

from sqlalchemy import Connection, select

from rewardline._pipeline.config.endpoints import Budget
from rewardline._pipeline.store.db.dialects import upsert
from rewardline._pipeline.store.db.tables import runs


def register_run(
    connection: Connection, run: str, budget: Budget | None, fingerprints: Mapping[str, str] | None
) -> None:
    settings = {
        "budget_tokens": budget and budget.tokens,
        "budget_cost": budget and budget.cost,
        "meanings": fingerprints,
    }
    row = upsert(connection.dialect.name, runs).values(name=run, **settings)
    connection.execute(row.on_conflict_do_update(index_elements=["name"], set_=settings))


def fingerprints_of(connection: Connection, run: str) -> dict[str, str]:
    return connection.scalar(select(runs.c.meanings).where(runs.c.name == run)) or {}
