"""Rollouts that a person has marked right (1) or wrong (0). Copies by `retry` and `replay` keep a mark."""

from sqlalchemy import Connection, select, update

from rewardline._pipeline.store.db.dialects import Record, is_set, unindexed
from rewardline._pipeline.store.db.tables import groups, rollouts
from rewardline._pipeline.store.queries.failures import superseded


def set_mark(connection: Connection, rollout_id: int, mark: int | None) -> bool:
    """False if the views no longer show that rollout, so that the mark would be lost."""
    current = select(groups.c.id).where(groups.c.id == rollouts.c.group_id, ~superseded).exists()
    shown = rollouts.c.position.is_not(None), rollouts.c.completion.is_not(None), current
    changed = update(rollouts).where(rollouts.c.id == rollout_id, *shown).values(mark=mark)
    return bool(connection.execute(changed).rowcount)


def marked_rollouts(connection: Connection, run: str) -> list[Record]:
    """`id`, `group_id`, `position` and `mark`, with the group's `split`, `step` and `name`. Oldest first."""
    ids = select(rollouts.c.id).where(is_set(rollouts.c.mark)).cte("marked").prefix_with("MATERIALIZED")
    found = (
        select(*rollouts.c["id", "group_id", "position", "mark"], *groups.c["split", "step", "name"])
        .select_from(ids.join(rollouts, rollouts.c.id == ids.c.id).join(groups))
        .where(unindexed(groups.c.run) == run, rollouts.c.position.is_not(None), ~superseded)
    )
    return sorted(connection.execute(found), key=lambda row: row.id)
