"""A run's budget and its resources' fingerprints, as its latest client stated them."""

from collections.abc import Collection, Mapping

from sqlalchemy import Connection, select, update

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


def set_fingerprints(connection: Connection, run: str, fingerprints: Mapping[str, str]) -> None:
    connection.execute(update(runs).where(runs.c.name == run).values(meanings=fingerprints))


def replace_fingerprints(
    connection: Connection, old: Collection[Mapping[str, str]], new: Mapping[str, str]
) -> None:
    for run, stated in connection.execute(select(*runs.c["name", "meanings"])).all():
        if stated in old:
            set_fingerprints(connection, run, new)


def forget_versions(connection: Connection, run: str) -> None:
    """Then any version of the run's functions may take the work that its clients have left."""
    if stated := fingerprints_of(connection, run):
        set_fingerprints(
            connection, run, {key: stated[key] for key in stated if not key.startswith("versions.")}
        )


def fingerprints_of(connection: Connection, run: str) -> dict[str, str]:
    return connection.scalar(select(runs.c.meanings).where(runs.c.name == run)) or {}
