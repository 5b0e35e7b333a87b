"""A replay's copies of groups in another run, with the scores that still hold. No text leaves SQL."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, bindparam, insert, select

from rewardline._pipeline.common.errors import RewardlineError
from rewardline._pipeline.common.json_values import to_json
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.types import NEVER_ARRIVED, Backlog
from rewardline._pipeline.store.db.dialects import Record, id_pairs, in_ids, insert_rows, unindexed
from rewardline._pipeline.store.db.tables import groups, members, rollouts, scores
from rewardline._pipeline.store.queue.work import NewWork
from rewardline._pipeline.store.rows.rollouts import copy_rollouts
from rewardline._pipeline.store.rows.scores import score_row

_pairs, _old_group, _new_group = id_pairs("pairs")
_originals = _pairs.join(rollouts, rollouts.c.group_id == _old_group)
_copy = rollouts.alias()
# Like a reused verdict, a copy has cost nothing.
_changed: dict[str, Any] = {
    "rollout_id": _copy.c.id,
    "tokens": scores.c.tokens * 0,
    "cost": scores.c.cost * 0,
    "wait_seconds": scores.c.wait_seconds * 0,
    "work_seconds": scores.c.work_seconds * 0,
}
_COPY_SCORES = insert(scores).from_select(
    scores.c.keys(),
    select(*(_changed.get(column.name, column) for column in scores.c))
    .select_from(_originals.join(scores, scores.c.rollout_id == rollouts.c.id))
    .join(_copy, (_copy.c.group_id == _new_group) & (_copy.c.position == rollouts.c.position))
    .where(unindexed(scores.c.component).in_(bindparam("kept", expanding=True))),
)
_GROUPS = select(groups).where(in_ids(groups.c.id)).order_by(groups.c.id)
_PLACES = (
    select(*rollouts.c["id", "group_id"], groups.c.step, rollouts.c.completion.is_not(None))
    .join_from(rollouts, groups)
    .where(in_ids(rollouts.c.group_id))
    .order_by(rollouts.c.id)
)


@dataclass(frozen=True)
class Change:
    name: str
    rubric: Rubric
    rescored: dict[str, str]
    """The components that must be scored, each after those that it needs, with the reason."""

    @property
    def kept(self) -> list[str]:
        """The names of the scores to copy."""
        return [score for score in self.rubric.weights if score.partition(".")[0] not in self.rescored]


def copy_groups(
    connection: Connection, run: str, setup: str | None, changes: Mapping[int, Change]
) -> tuple[dict[int, int], list[Backlog]]:
    """`changes` is by group. Returns each one's new id, and the work now due. New ids keep the old order."""
    rows = []
    for row in connection.execute(_GROUPS, {"ids": changes}).all():
        fields = row._asdict()
        change = changes[fields.pop("id")]
        fields |= {"run": run, "setup": setup, "funded": None, "rescorings": None}
        rows.append(fields | {"rubric": change.name, "rubric_hash": change.rubric.hash})
    if len(rows) < len(changes):
        raise RewardlineError("the run was pruned while it was being replayed")
    inserted = insert_rows(connection, groups, rows, returning=("id",)).scalars().all()
    new = dict(zip(sorted(changes), sorted(inserted), strict=True))

    new_work = NewWork(run, setup)
    for change in {id(change): change for change in changes.values()}.values():
        alike = {old: copy for old, copy in new.items() if changes[old] is change}
        copy_rollouts(connection, alike)
        connection.execute(_COPY_SCORES, {"pairs": to_json(alike), "kept": change.kept})
        if change.rescored:
            _queue_work(connection, change, list(alike.values()), new_work)
    return new, new_work.insert(connection)


def _queue_work(connection: Connection, change: Change, group_ids: list[int], new_work: NewWork) -> None:
    steps, absent = {}, []
    for rollout_id, group_id, step, arrived in map(tuple, connection.execute(_PLACES, {"ids": group_ids})):
        if arrived:
            steps[group_id] = step
            new_work.for_rollout(change.rubric, group_id, step, rollout_id, only=change.rescored)
        else:
            absent.append(rollout_id)
    for group_id, step in steps.items():
        new_work.for_group(change.rubric, group_id, step, assembling=False, only=change.rescored)
    names = change.rubric.weights.keys() - change.kept
    if rows := [score_row(rollout_id, name, NEVER_ARRIVED) for rollout_id in absent for name in names]:
        insert_rows(connection, scores, rows)


def copy_members(connection: Connection, places: Mapping[tuple[str, int], int]) -> Sequence[Record]:
    """`places` has a group's id by batch and ordinal. Returns the members' `batch_id`, `ordinal` and `id`."""
    rows = [
        {"batch_id": batch_id, "ordinal": ordinal, "group_id": group_id}
        for (batch_id, ordinal), group_id in places.items()
    ]
    return insert_rows(connection, members, rows, returning=("batch_id", "ordinal", "id")).all()
