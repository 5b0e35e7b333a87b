"""Groups and rollouts as rows, and back."""

import json
import uuid
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Executable, insert, select

from rewardline._pipeline.common.json_values import content_hash, to_json
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.text import generated_text, prompt_text
from rewardline._pipeline.rollouts.types import Content, Rollout
from rewardline._pipeline.scoring.groups import CheckedGroup
from rewardline._pipeline.store.db.dialects import Record, id_pairs, in_ids, insert_rows
from rewardline._pipeline.store.db.tables import groups, rollouts
from rewardline._pipeline.store.rows.contents import store_apart, whole
from rewardline._pipeline.store.rows.images import copy_images, image_restorer, without_images

_arrived = select(rollouts).where(rollouts.c.completion.is_not(None)).order_by(rollouts.c.position)
_BY_ID = _arrived.where(in_ids(rollouts.c.id))
_BY_GROUP = _arrived.where(in_ids(rollouts.c.group_id), rollouts.c.position.is_not(None))
WHOLE_GROUPS = select(*map(whole, groups.c.keys()))
_GROUPS = WHOLE_GROUPS.where(in_ids(groups.c.id))
_pairs, _old_group, _new_group = id_pairs("pairs")
_content = [column for column in rollouts.c if column.name not in ("id", "group_id", "sent_again")]
_COPY = insert(rollouts).from_select(
    ["group_id", *(column.name for column in _content)],
    select(_new_group, *_content)
    .select_from(_pairs.join(rollouts, rollouts.c.group_id == _old_group))
    .where(rollouts.c.position.is_not(None)),
)


def default_prompt_id(prompt: Content) -> str:
    return content_hash(prompt)[:16]


def group_row(run: str, group: CheckedGroup, rubric: Rubric) -> dict[str, Any]:
    structured = not isinstance(group.reference, str | None)
    return {
        "run": run,
        "split": group.split,
        "step": group.step,
        "name": group.id or uuid.uuid4().hex[:16],
        "rubric": group.rubric,
        "rubric_hash": rubric.hash,
        "size": len(group.completions),
        "prompt_id": group.prompt_id or default_prompt_id(group.prompt),
        "prompt": prompt_text(group.prompt),
        "prompt_messages": None if isinstance(group.prompt, str) else without_images(group.prompt),
        "reference": to_json(group.reference) if structured else group.reference,
        "reference_is_json": structured,
        "metadata": group.metadata,
    }


def insert_groups(
    connection: Connection, given: Sequence[tuple[CheckedGroup, Mapping[str, Any]]]
) -> dict[tuple[str, str, int, str], int]:
    """Each group comes with its row. Returns their ids by run, split, step and name."""
    rows = store_apart(connection, [{**row, "rollout_bytes": group.rollout_bytes} for group, row in given])
    inserted = insert_rows(connection, groups, rows, returning=("run", "split", "step", "name", "id"))
    return {(run, split, step, name): group_id for run, split, step, name, group_id in inserted}


def copy_rollouts(connection: Connection, new_groups: Mapping[int, int]) -> None:
    """From each group to its new one. The texts stay inside the database."""
    connection.execute(_COPY, {"pairs": to_json(new_groups)})
    copy_images(connection, new_groups)


def rollout_content(group: CheckedGroup, index: int) -> dict[str, Any]:
    completion = group.completions[index]
    prompt = group.prompts[index] if group.prompts else None
    return {
        "prompt": None if prompt is None else prompt_text(prompt),
        "prompt_messages": None if isinstance(prompt, str) else without_images(prompt),
        "completion": generated_text(completion),
        "completion_messages": None if isinstance(completion, str) else without_images(completion),
        "length": group.lengths[index] if group.lengths else None,
        "extra": (group.extras[index] or None) if group.extras else None,
        "given": {name: values[index] for name, values in group.scores.items()} or None,
    }


def load_rollouts(connection: Connection, ids: Collection[int]) -> dict[int, Rollout]:
    return {rollout.id: rollout for _, rollout in _load(connection, _BY_ID, ids)} if ids else {}


def load_groups(
    connection: Connection, group_ids: Collection[int], images: bool = True
) -> dict[int, list[Rollout]]:
    """Each group's rollouts in order, without those that never arrived."""
    found = defaultdict(list)
    if group_ids:
        for group_id, rollout in _load(connection, _BY_GROUP, group_ids, images):
            found[group_id].append(rollout)
    return found


def rollout_ids(connection: Connection, group_id: int) -> Sequence[int]:
    return connection.scalars(_BY_GROUP.with_only_columns(rollouts.c.id), {"ids": [group_id]}).all()


def _load(
    connection: Connection, query: Executable, ids: Collection[int], images: bool = True
) -> list[tuple[int, Rollout]]:
    rows = connection.execute(query, {"ids": ids}).all()
    # Read apart from the rollouts, so that a long prompt is fetched once for its group.
    theirs = connection.execute(_GROUPS, {"ids": {row.group_id for row in rows}}).all()
    messages = [each.prompt_messages for each in (*theirs, *rows)] + [row.completion_messages for row in rows]
    restored = image_restorer(connection, messages if images else [])

    def prompt_of(row: Record) -> dict[str, Content]:
        return {"prompt": row.prompt if row.prompt_messages is None else restored(row.prompt_messages)}

    shared = {
        group.id: {
            **prompt_of(group),
            "reference": json.loads(group.reference) if group.reference_is_json else group.reference,
            "metadata": group.metadata,
            "step": group.step,
            "split": group.split,
        }
        for group in theirs
    }
    return [
        (
            row.group_id,
            Rollout(
                id=row.id,
                completion=row.completion
                if row.completion_messages is None
                else restored(row.completion_messages),
                extra=row.extra or {},
                given=row.given or {},
                length=row.length,
                **(shared[row.group_id] if row.prompt is None else shared[row.group_id] | prompt_of(row)),
            ),
        )
        for row in rows
    ]
