"""What the viewer reads. But for a run's list of groups, each query is given the ids that it is about."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, Text, case, cast, func, null, or_, select

from rewardline._pipeline.common.json_values import to_json
from rewardline._pipeline.store.db.dialects import Record, in_ids, unindexed
from rewardline._pipeline.store.db.tables import (
    batches,
    contents,
    group_images,
    groups,
    members,
    results,
    results_with_rollouts,
    rollouts,
    scores,
)
from rewardline._pipeline.store.queries.evaluation import NamedRows
from rewardline._pipeline.store.queries.failures import in_later_batch, superseded
from rewardline._pipeline.store.rows.contents import whole

LONGEST_CAUSE = 300
PREVIEW = 400

_placed = rollouts.c.position.is_not(None)
_LISTED = (
    select(members.c.id.label("member"), groups.c.id.label("group"), members.c.status)
    .add_columns(*groups.c["split", "step", "name", "prompt_id", "rubric", "rubric_hash", "size"])
    .join_from(groups, members)
    .where(~superseded, ~in_later_batch)
)
_REWARDS = (
    select(members.c.id.label("member"), rollouts.c.id.label("rollout"), results.c.reward, rollouts.c.length)
    .add_columns(case((rollouts.c.length.is_(None), func.length(rollouts.c.completion))).label("characters"))
    .add_columns(func.substr(results.c.error, 1, LONGEST_CAUSE).label("error"))
    .select_from(results_with_rollouts)
    .where(in_ids(members.c.id))
)
_SCORES = (
    select(scores.c.rollout_id.label("rollout"), *scores.c["component", "score", "tokens", "cost"])
    .add_columns(scores.c.error_kind.label("kind"), scores.c.fingerprint.label("version"))
    .add_columns(scores.c.wait_seconds.label("wait"), scores.c.work_seconds.label("work"))
    .add_columns(func.substr(scores.c.error, 1, LONGEST_CAUSE).label("error"))
    .join_from(rollouts, scores)
    .where(in_ids(rollouts.c.group_id), _placed)
)


def listed_groups(connection: Connection, run: str, first_member: int = 0) -> NamedRows:
    """The groups that the views show, each with its `member` in its latest batch."""
    if first_member:
        return connection.execute(_LISTED.where(members.c.id >= first_member, unindexed(groups.c.run) == run))
    return connection.execute(_LISTED.where(groups.c.run == run))


def reward_numbers(connection: Connection, member_ids: Collection[int]) -> NamedRows:
    """`characters` is set where the trainer gave no `length`."""
    return connection.execute(_REWARDS, {"ids": member_ids})


def score_numbers(connection: Connection, group_ids: Collection[int]) -> NamedRows:
    return connection.execute(_SCORES, {"ids": group_ids})


def groups_with_text(connection: Connection, ids: Collection[int], text: str, in_evidence: bool) -> set[int]:
    """In their prompts, completions and tool results, or else in their scores' details and errors."""
    found = _with_text(connection, text, in_evidence)[0]
    asked = select(groups.c.id).where(in_ids(groups.c.id), _has(connection, whole("prompt"), text))
    return set(connection.scalars(found.distinct() if in_evidence else found.union(asked), {"ids": ids}))


def first_match(connection: Connection, group_id: int, text: str, in_evidence: bool) -> Record | None:
    """The `position`, the `text` and any `component` of the group's first rollout that has it."""
    found, which = _with_text(connection, text, in_evidence)
    component = scores.c.component if in_evidence else null()
    first = found.with_only_columns(rollouts.c.position, which.label("text"), component.label("component"))
    return connection.execute(first.order_by(rollouts.c.position).limit(1), {"ids": [group_id]}).first()


def _with_text(
    connection: Connection, text: str, in_evidence: bool
) -> tuple[Select[*tuple[Any, ...]], ColumnElement[Any]]:
    """The groups of the rollouts that have it, and the column in which a rollout does."""
    searched: list[tuple[ColumnElement[Any], str]] = [
        (rollouts.c.completion, text),
        (rollouts.c.prompt, text),
        (cast(rollouts.c.completion_messages, Text), to_json(text)[1:-1]),
    ]
    searched = [(scores.c.detail, text), (scores.c.error, text)] if in_evidence else searched
    tests = [(_has(connection, column, written), column) for column, written in searched]
    found = select(rollouts.c.group_id).select_from(rollouts.join(scores) if in_evidence else rollouts)
    return found.where(in_ids(rollouts.c.group_id), _placed, or_(*(test for test, _ in tests))), case(*tests)


def _has(connection: Connection, column: ColumnElement[Any], text: str) -> ColumnElement[bool]:
    """Whatever the case. SQLite's LIKE is quick, but knows the cases of ASCII alone."""
    pattern = "%" + text.replace("/", "//").replace("%", "/%").replace("_", "/_") + "%"
    if connection.dialect.name != "sqlite":
        return column.ilike(pattern, escape="/")
    if all(each.isascii() or each.lower() == each.upper() for each in text):
        return column.like(pattern, escape="/")
    forms = ({form for form in (each, each.lower(), each.upper()) if len(form) == 1} for each in text)
    glob = "".join("^" if each == {"^"} else f"[{''.join(each)}]" for each in forms)
    return column.bool_op("GLOB")(f"*{glob}*")


def prompt_ends(connection: Connection, group_ids: Collection[int]) -> dict[int, str]:
    """The end, since a run's prompts often begin with the same instructions."""
    prompt = whole("prompt")
    start = case((func.length(prompt) > PREVIEW, func.length(prompt) - PREVIEW), else_=1)
    ends = select(groups.c.id, func.substr(prompt, start)).where(in_ids(groups.c.id))
    return {row[0]: row[1] for row in connection.execute(ends, {"ids": group_ids})}


def rewards_by_member(connection: Connection, member_ids: Collection[int]) -> list[Record]:
    found = select(*results.c["member_id", "position", "reward"]).where(in_ids(results.c.member_id))
    return list(connection.execute(found.order_by(results.c.position), {"ids": member_ids}))


def batch_times(connection: Connection, member_ids: Collection[int]) -> list[Record]:
    """Each batch's `created_at` and `finished_at`."""
    theirs = select(members.c.batch_id).where(in_ids(members.c.id))
    found = select(*batches.c["created_at", "finished_at"]).where(batches.c.id.in_(theirs))
    return list(connection.execute(found, {"ids": member_ids}))


def slowest_scores(
    connection: Connection, group_ids: Collection[int], component: str, most: int
) -> list[Record]:
    found = (
        select(*groups.c["split", "step", "name"], *rollouts.c["position", "length"])
        .add_columns(*scores.c["component", "error_kind", "wait_seconds", "work_seconds"])
        .select_from(groups.join(rollouts).join(scores))
        .where(in_ids(groups.c.id), _placed, scores.c.work_seconds.is_not(None))
        .where(unindexed(scores.c.component) == component)
    )
    return list(
        connection.execute(found.order_by(scores.c.work_seconds.desc()).limit(most), {"ids": group_ids})
    )


def stored_group(connection: Connection, run: str, split: str, step: int, name: str) -> Record | None:
    """Its latest version."""
    key = groups.c.run == run, groups.c.split == split, groups.c.step == step, groups.c.name == name
    fields = ("id", "run", "split", "step", "name", "rubric", "rubric_hash", "size", "prompt_id")
    found = select(*map(whole, (*fields, "prompt", "prompt_messages", "reference", "metadata"))).where(*key)
    return connection.execute(found.order_by(groups.c.id.desc()).limit(1)).first()


def stored_rollouts(connection: Connection, group_id: int) -> tuple[list[Record], list[Record], list[Record]]:
    """A group's rollouts in order, their scores, and their results in its latest batch."""
    ours = rollouts.c.group_id == group_id, _placed
    latest = select(func.max(unindexed(members.c.id))).where(members.c.group_id == group_id).scalar_subquery()
    return (
        list(connection.execute(select(rollouts).where(*ours).order_by(rollouts.c.position))),
        list(connection.execute(select(scores).join_from(rollouts, scores).where(*ours))),
        list(connection.execute(select(results).where(results.c.member_id == latest))),
    )


def steps_of_prompt(connection: Connection, run: str, split: str, prompt_id: str) -> list[Record]:
    """The `step` and `name` of each of its groups, in order."""
    same = groups.c.prompt_id == prompt_id, groups.c.run == run, unindexed(groups.c.split) == split
    return sorted(set(connection.execute(select(groups.c.step, groups.c.name).where(*same))), key=tuple)


def stored_image(connection: Connection, key: str) -> str | None:
    used = select(group_images.c.hash).where(group_images.c.hash == key).exists()
    found: str | None = connection.scalar(select(contents.c.value).where(contents.c.hash == key, used))
    return found
