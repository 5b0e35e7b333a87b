"""A group's rollouts are compared with each other, so one version of a function must score them all."""

import logging
from collections import defaultdict
from collections.abc import Collection
from graphlib import TopologicalSorter

from sqlalchemy import ColumnElement, Connection, delete, select, update

from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.types import Failure
from rewardline._pipeline.store.db.dialects import Record, in_ids
from rewardline._pipeline.store.db.tables import groups, rollouts, scores
from rewardline._pipeline.store.rows.rubrics import load_rubric

log = logging.getLogger("rewardline")

MOST_RESCORINGS = 3

_placed = rollouts.c.position.is_not(None), rollouts.c.completion.is_not(None)
_FINGERPRINTS = (
    select(rollouts.c.group_id, scores.c.component, scores.c.fingerprint)
    .join_from(rollouts, scores)
    .where(in_ids(rollouts.c.group_id), *_placed, scores.c.fingerprint.is_not(None))
    .distinct()
)


def mixed_components(connection: Connection, scored: Collection[Record]) -> dict[int, set[str]]:
    """By group, those that several versions of their function have scored."""
    rubrics = {group.id: load_rubric(connection, group.rubric_hash) for group in scored if group.size > 1}
    rubrics = {group_id: rubric for group_id, rubric in rubrics.items() if rubric.functions}
    versions, mixed = defaultdict(set), defaultdict(set)
    for group_id, score, fingerprint in (
        connection.execute(_FINGERPRINTS, {"ids": rubrics}) if rubrics else ()
    ):
        if (name := score.partition(".")[0]) in rubrics[group_id].functions:
            versions[group_id, name].add(fingerprint.rpartition("@")[2])
            if len(versions[group_id, name]) > 1:
                mixed[group_id].add(name)
    return mixed


def drop_scores(connection: Connection, group: Record, mixed: set[str]) -> tuple[list[str], list[int]]:
    """Of these components and all that follow from them. Returns those, and the rollouts to score again."""
    rubric = load_rubric(connection, group.rubric_hash)
    names: list[str] = []
    for name in TopologicalSorter(rubric.needs).static_order():
        if name in mixed or set(names).intersection(rubric.needs[name]):
            names.append(name)
    ids = _rollout_ids(connection, group)
    connection.execute(delete(scores).where(scores.c.rollout_id.in_(ids), _scores_of(rubric, names)))
    count = (group.rescorings or 0) + 1
    connection.execute(update(groups).where(groups.c.id == group.id).values(rescorings=count))
    log.warning(
        "a group of run %s, step %d was scored by two versions of %s, so it is scored again",
        *(group.run, group.step, rubric.functions[min(mixed)]),
    )
    return names, ids


def fail_scores(connection: Connection, group: Record, mixed: set[str]) -> None:
    rubric = load_rubric(connection, group.rubric_hash)
    ours = scores.c.rollout_id.in_(_rollout_ids(connection, group)), scores.c.fingerprint.is_not(None)
    for name in mixed:
        why = (
            f"its group was scored by different versions of the function '{rubric.functions[name]}'; "
            "give all workers the same code, and run `rewardline reload`"
        )
        failure = Failure("unavailable", why)
        failed = {"score": None, "turn_scores": None, "error_kind": failure.kind, "error": str(failure)}
        connection.execute(update(scores).where(*ours, _scores_of(rubric, [name])).values(failed))


def _rollout_ids(connection: Connection, group: Record) -> list[int]:
    return sorted(connection.scalars(select(rollouts.c.id).where(rollouts.c.group_id == group.id, *_placed)))


def _scores_of(rubric: Rubric, names: Collection[str]) -> ColumnElement[bool]:
    return scores.c.component.in_([score for score in rubric.weights if score.partition(".")[0] in names])
