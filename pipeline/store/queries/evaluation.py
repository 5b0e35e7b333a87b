"""What evaluation and the report read of a run: its aggregated groups, as the views show them."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, CursorResult, exists, func, select

from rewardline._pipeline.store.db.dialects import in_ids, is_set, unindexed
from rewardline._pipeline.store.db.tables import (
    MemberState,
    groups,
    members,
    results,
    results_with_rollouts,
    rollouts,
    scores,
)
from rewardline._pipeline.store.queries.failures import in_later_batch, superseded
from rewardline._pipeline.store.rows.contents import whole

NamedRows = CursorResult[*tuple[Any, ...]]
"""Rows, with the names of their columns as `keys()`."""

_SCORES = (
    select(*scores.c["rollout_id", "component", "score", "error_kind", "tokens", "cost", "latency"])
    .join_from(rollouts, scores)
    .where(in_ids(rollouts.c.group_id))
)
_METADATA = select(groups.c.id, whole("metadata")).where(in_ids(groups.c.id))


@dataclass(frozen=True)
class RunFilter:
    run: str
    split: str | None = None
    first_step: int | None = None
    last_step: int | None = None


def _chosen(choice: RunFilter) -> list[ColumnElement[bool]]:
    wanted = [groups.c.run == choice.run, ~superseded]
    wanted += [] if choice.split is None else [groups.c.split == choice.split]
    wanted += [] if choice.first_step is None else [groups.c.step >= choice.first_step]
    wanted += [] if choice.last_step is None else [groups.c.step <= choice.last_step]
    return wanted


def count_groups(connection: Connection, choice: RunFilter) -> int:
    """Whether they are aggregated or not."""
    return connection.execute(select(func.count()).select_from(groups).where(*_chosen(choice))).scalar_one()


def aggregated_groups(connection: Connection, choice: RunFilter) -> NamedRows:
    """Oldest first, each with the id of its `member` in its latest batch."""
    columns = groups.c["id", "name", "rubric_hash", "split", "step", "rubric", "prompt_id"]
    return connection.execute(
        select(members.c.id.label("member"), *columns)
        .join_from(groups, members)
        .where(*_chosen(choice), unindexed(members.c.state) == MemberState.DONE, ~in_later_batch)
        .order_by(groups.c.id)
    )


def all_have_lengths(connection: Connection, choice: RunFilter) -> bool:
    unknown = rollouts.c.length.is_(None), rollouts.c.completion.is_not(None), is_set(rollouts.c.position)
    lacking = exists().where(*_chosen(choice), rollouts.c.group_id == groups.c.id, *unknown)
    return not connection.scalar(select(lacking))


def rollout_rewards(connection: Connection, member_ids: Collection[int], in_tokens: bool) -> NamedRows:
    """`length` is in tokens or else in characters. `broken` says that the result has an error."""
    length = rollouts.c.length if in_tokens else func.length(rollouts.c.completion)
    query = (
        select(rollouts.c.id, rollouts.c.group_id.label("group"), results.c.position, results.c.reward)
        .add_columns(length.label("length"), results.c.error.is_not(None).label("broken"))
        .select_from(results_with_rollouts)
        .where(in_ids(members.c.id))
    )
    return connection.execute(query, {"ids": member_ids})


def component_scores(connection: Connection, group_ids: Collection[int]) -> NamedRows:
    return connection.execute(_SCORES, {"ids": group_ids})


def rollout_advantages(
    connection: Connection, member_ids: Collection[int]
) -> dict[tuple[int, int], float | None]:
    """By member and position. One is None while its batch waits to be scaled."""
    query = select(*results.c["member_id", "position", "advantage"]).where(in_ids(results.c.member_id))
    return {(row[0], row[1]): row[2] for row in connection.execute(query, {"ids": member_ids})}


def metadata_of(connection: Connection, group_ids: Collection[int]) -> dict[int, Any]:
    return {row[0]: row[1] for row in connection.execute(_METADATA, {"ids": group_ids})}


def reward_errors(connection: Connection, rollout_ids: Collection[int]) -> dict[int, str]:
    query = select(rollouts.c.id, results.c.error).select_from(results_with_rollouts)
    query = query.where(in_ids(rollouts.c.id), results.c.error.is_not(None))
    return {row[0]: row[1] for row in connection.execute(query, {"ids": rollout_ids})}


def score_errors(connection: Connection, rollout_ids: Collection[int], component: str) -> dict[int, str]:
    query = select(scores.c.rollout_id, scores.c.error)
    query = query.where(in_ids(scores.c.rollout_id), scores.c.component == component)
    return {row[0]: row[1] or "" for row in connection.execute(query, {"ids": rollout_ids})}


def rollout_texts(connection: Connection, rollout_id: int) -> dict[str, Any] | None:
    """Its place, prompt, reference and completion. None if it has been pruned."""
    texts = select(
        *map(whole, ["name", "step", "split", "reference"]),
        func.coalesce(rollouts.c.prompt, whole("prompt")).label("prompt"),
        *rollouts.c["position", "completion"],
    )
    stored = connection.execute(texts.join_from(rollouts, groups).where(rollouts.c.id == rollout_id)).first()
    return stored._asdict() if stored else None


def score_details(connection: Connection, rollout_id: int) -> dict[str, str | None]:
    """By component."""
    said = select(scores.c.component, scores.c.detail).where(scores.c.rollout_id == rollout_id)
    return {row[0]: row[1] for row in connection.execute(said)}
