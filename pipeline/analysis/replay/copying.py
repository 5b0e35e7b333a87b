"""Copies of groups in another run, with the scores that still hold. Texts stay inside the database."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, insert, select

from rewardline._pipeline.analysis.replay.changes import Change
from rewardline._pipeline.analysis.replay.planning import Member
from rewardline._pipeline.common.errors import RewardlineError
from rewardline._pipeline.common.json_values import to_json
from rewardline._pipeline.rollouts.types import NEVER_ARRIVED, Backlog
from rewardline._pipeline.store.db.dialects import id_pairs, in_ids, insert_rows
from rewardline._pipeline.store.db.tables import groups, rollouts, scores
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
}
_COPY_SCORES = insert(scores).from_select(
    scores.c.keys(),
    select(*(_changed.get(column.name, column) for column in scores.c))
    .select_from(_originals.join(scores, scores.c.rollout_id == rollouts.c.id))
    .join(_copy, (_copy.c.group_id == _new_group) & (_copy.c.position == rollouts.c.position))
    # As `component || ''`, so that the planner reads a rollout's scores in one go.
    .where(scores.c.component.concat("").in_(bindparam("kept", expanding=True))),
)
_GROUPS = select(groups).where(in_ids(groups.c.id)).order_by(groups.c.id)
_PLACES = (
    select(*rollouts.c["id", "group_id"], groups.c.step, rollouts.c.completion.is_not(None))
    .join_from(rollouts, groups)
    .where(in_ids(rollouts.c.group_id))
    .order_by(rollouts.c.id)
)


def copy_groups(
    connection: Connection, run: str, page: Sequence[Member]
) -> tuple[dict[int, int], list[Backlog]]:
    """Returns each group's new id, and the work now due. The new ids keep the order of the old."""
    changes = {member.group_id: member.change for member in page}
    rows = []
    for row in connection.execute(_GROUPS, {"ids": changes}).all():
        fields = row._asdict()
        change = changes[fields.pop("id")]
        rows.append(
            fields | {"run": run, "rubric": change.name, "rubric_hash": change.rubric.hash, "funded": None}
        )
    if len(rows) < len(changes):
        raise RewardlineError("the run was pruned while it was being replayed")
    inserted = insert_rows(connection, groups, rows, returning=("id",)).scalars().all()
    new = dict(zip(sorted(changes), sorted(inserted), strict=True))

    owed = NewWork(run)
    for change in {id(change): change for change in changes.values()}.values():
        alike = {old: copy for old, copy in new.items() if changes[old] is change}
        copy_rollouts(connection, alike)
        connection.execute(_COPY_SCORES, {"pairs": to_json(alike), "kept": change.kept})
        if change.owed:
            _owe(connection, change, list(alike.values()), owed)
    return new, owed.insert(connection)


def _owe(connection: Connection, change: Change, group_ids: list[int], owed: NewWork) -> None:
    steps, absent = {}, []
    for rollout_id, group_id, step, arrived in map(tuple, connection.execute(_PLACES, {"ids": group_ids})):
        if arrived:
            steps[group_id] = step
            owed.for_rollout(change.rubric, group_id, step, rollout_id, only=change.owed)
        else:
            absent.append(rollout_id)
    for group_id, step in steps.items():
        owed.for_group(change.rubric, group_id, step, assembling=False, only=change.owed)
    names = change.rubric.weights.keys() - change.kept
    if rows := [score_row(rollout_id, name, NEVER_ARRIVED) for rollout_id in absent for name in names]:
        insert_rows(connection, scores, rows)
