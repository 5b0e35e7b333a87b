"""New versions of groups, which keep the scores that still hold and have the rest scored again."""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from graphlib import TopologicalSorter
from typing import Any

from sqlalchemy import Connection, select

from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.store.db.dialects import Record, in_ids, insert_rows
from rewardline._pipeline.store.db.tables import groups, rollouts, scores, work
from rewardline._pipeline.store.queries.failures import KEY, Selection
from rewardline._pipeline.store.rows.rollouts import copy_rollouts
from rewardline._pipeline.store.rows.rubrics import lane_id, load_rubric, save_rubric

ToRescore = dict[str, set[int]]
"""For each component of a group, the positions to score again."""


def copy_groups(
    connection: Connection, wanted: Selection, ids: Collection[int]
) -> tuple[dict[int, int], int]:
    """Returns each group's new id, and how many scores are queued. The work is blocked until `advance`."""
    chosen = {"ids": ids}
    old = {row.id: row for row in connection.execute(select(groups).where(in_ids(groups.c.id)), chosen)}
    rubrics = {group.id: load_rubric(connection, group.rubric_hash) for group in old.values()}
    setups = {group.id: wanted.setup or group.setup for group in old.values()}
    used = {(rubrics[each].hash, setups[each] or ""): rubrics[each] for each in old}
    for (_, setup), rubric in sorted(used.items()):
        save_rubric(connection, wanted.run, rubric, setup or None)
    # The budget decides anew.
    rows = [
        _without_id(group, funded=None, rescorings=None, setup=setups[group.id]) for group in old.values()
    ]
    by_key = {row[:-1]: row.id for row in insert_rows(connection, groups, rows, returning=(*KEY, "id"))}
    new = {group.id: by_key[tuple(getattr(group, key) for key in KEY)] for group in old.values()}

    placed = in_ids(rollouts.c.group_id), rollouts.c.position.is_not(None)
    places = select(
        *rollouts.c["id", "group_id", "position"], rollouts.c.completion.is_not(None).label("arrived")
    )
    originals = connection.execute(places.where(*placed), chosen).all()
    copy_rollouts(connection, new)
    copied = connection.execute(places.where(*placed), {"ids": new.values()})
    copies = {(each.group_id, each.position): each.id for each in copied}

    pending = _to_rescore(connection, wanted, rubrics, originals)
    stored = select(*rollouts.c["group_id", "position"], scores).join_from(rollouts, scores).where(*placed)
    names = scores.c.keys()
    kept = [
        dict(zip(names, row[2:], strict=True), rollout_id=copies[new[row.group_id], row.position])
        for row in connection.execute(stored, chosen).all()
        if row.position not in pending[row.group_id][_component_of(row.component)]
    ]
    if kept:
        insert_rows(connection, scores, kept)

    now = time.time()
    rows = [
        {
            "lane_id": lane_id(wanted.run, group.rubric_hash, name, setups[group.id]),
            "group_id": new[group.id],
            "rollout_id": None if position is None else copies[new[group.id], position],
            "step": group.step,
            "blocked": True,
            "created_at": now,
        }
        for group in old.values()
        for name, positions in pending[group.id].items()
        if positions
        for position in ([None] if rubrics[group.id].components[name].whole_group else sorted(positions))
    ]
    insert_rows(connection, work, rows)
    return new, sum(len(positions) for group in pending.values() for positions in group.values())


def _to_rescore(
    connection: Connection, wanted: Selection, rubrics: Mapping[int, Rubric], originals: Sequence[Record]
) -> dict[int, ToRescore]:
    arrived = defaultdict(set)
    for rollout in originals:
        if rollout.arrived:
            arrived[rollout.group_id].add(rollout.position)
    pending = {group_id: {name: set[int]() for name in each.components} for group_id, each in rubrics.items()}
    failed = select(*rollouts.c["group_id", "position"], scores.c.component).join_from(rollouts, scores)
    failed = failed.where(in_ids(rollouts.c.group_id), *wanted.score_failed())
    for score in connection.execute(failed, {"ids": rubrics}).all():
        pending[score.group_id][_component_of(score.component)].add(score.position)

    for group_id, rubric in rubrics.items():
        positions = pending[group_id]
        for name in TopologicalSorter(rubric.needs).static_order():
            positions[name].update(*(positions[need] for need in rubric.needs[name]))
            if positions[name] and rubric.components[name].whole_group:
                positions[name] = set(arrived[group_id])
    return pending


def _component_of(score: str) -> str:
    return score.partition(".")[0]


def _without_id(row: Record, **changes: Any) -> dict[str, Any]:
    return {key: value for key, value in row._asdict().items() if key != "id"} | changes
