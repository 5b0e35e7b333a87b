"""What a replay reads of the original run."""

from collections.abc import Collection, Iterable

from sqlalchemy import Connection, exists, func, select

from rewardline._pipeline.store.db.dialects import Record, in_ids
from rewardline._pipeline.store.db.tables import batches, groups, members, results, rollouts, scores
from rewardline._pipeline.store.queries.failures import in_later_batch, superseded

_ADVANTAGES = (
    select(results.c.member_id, results.c.advantage)
    .where(in_ids(results.c.member_id))
    .order_by(results.c.member_id, results.c.position)
)


def final_members(connection: Connection, run: str) -> Iterable[Record]:
    """The members of final batches, oldest first. The last column says whether the views show each."""
    return connection.execute(
        select(*members.c["id", "batch_id", "ordinal", "group_id"], groups.c.size)
        .add_columns(groups.c.rubric, groups.c.rubric_hash, ~superseded & ~in_later_batch)
        .select_from(groups.join(members).join(batches))
        .where(groups.c.run == run, batches.c.finished_at.is_not(None))
        .order_by(members.c.id)
    )


def count_latest_groups(connection: Connection, run: str) -> int:
    return connection.execute(select(func.count()).where(groups.c.run == run, ~superseded)).scalar_one()


def lacks_lengths(connection: Connection, run: str, rubric_hash: str) -> bool:
    ours = groups.c.run == run, groups.c.rubric_hash == rubric_hash, rollouts.c.group_id == groups.c.id
    lacking = exists().where(*ours, rollouts.c.length.is_(None), rollouts.c.completion.is_not(None))
    return bool(connection.scalar(select(lacking)))


def score_fingerprints(connection: Connection, run: str, rubric_hash: str) -> Iterable[Record]:
    """Each pair of a score's name and a fingerprint that occurs under this rubric."""
    return connection.execute(
        select(scores.c.component, scores.c.fingerprint)
        .select_from(groups.join(rollouts).join(scores))
        .where(groups.c.run == run, groups.c.rubric_hash == rubric_hash, scores.c.fingerprint != "")
        .distinct()
    )


def advantages_of(connection: Connection, member_ids: Collection[int]) -> dict[int, list[float]]:
    """In order of position. A member that has been pruned has none."""
    found: dict[int, list[float]] = {member_id: [] for member_id in member_ids}
    for member_id, advantage in connection.execute(_ADVANTAGES, {"ids": found}).all():
        found[member_id].append(advantage)
    return found
