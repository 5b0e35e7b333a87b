"""What it takes to rebuild the questions behind a stored score."""

from collections.abc import Collection

from sqlalchemy import Connection, select

from rewardline._pipeline.store.db.dialects import Record, in_ids
from rewardline._pipeline.store.db.tables import groups, rollouts, verdicts


def newest_group(connection: Connection, run: str, split: str, step: int, name: str) -> int | None:
    wanted = {"run": run, "split": split, "step": step, "name": name}
    query = select(groups.c.id).filter_by(**wanted).order_by(groups.c.id.desc()).limit(1)
    found: int | None = connection.scalar(query)
    return found


def placed_rollouts(connection: Connection, group_id: int) -> list[Record]:
    """Each one's `id`, `position`, and its group's `rubric` and `rubric_hash`."""
    query = select(*rollouts.c["id", "position"], *groups.c["rubric", "rubric_hash"]).join_from(
        rollouts, groups
    )
    return list(connection.execute(query.where(groups.c.id == group_id, rollouts.c.position.is_not(None))))


def answered(connection: Connection, requests: Collection[str]) -> set[str]:
    """Those that have a verdict from any model."""
    query = select(verdicts.c.request).where(in_ids(verdicts.c.request))
    return set(connection.scalars(query, {"ids": requests})) if requests else set()
