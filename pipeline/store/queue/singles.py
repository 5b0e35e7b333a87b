"""Rollouts that arrive one at a time, and the groups that they assemble into.

A group that is in a batch never changes. A rollout that would change one starts a new version of it.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, func, insert, select, text, update

from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.common.json_values import content_hash
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.config.setups import score_alike
from rewardline._pipeline.rollouts.types import NEVER_ARRIVED, Backlog
from rewardline._pipeline.scoring.groups import CheckedGroup
from rewardline._pipeline.store.db.dialects import Record, database_time, in_ids, now
from rewardline._pipeline.store.db.tables import groups, rollouts, scores, work
from rewardline._pipeline.store.queue.batches import (
    SILENCE_SECONDS,
    BatchState,
    add_members,
    create_batches,
    new_batch_id,
)
from rewardline._pipeline.store.queue.singles_bulk import (
    GroupKey,
    RolloutSubmission,
    add_in_bulk,
    differences,
)
from rewardline._pipeline.store.queue.work import NewWork, advance, cancel, lock_groups
from rewardline._pipeline.store.rows.images import copy_images, store_images
from rewardline._pipeline.store.rows.rollouts import WHOLE_GROUPS, group_row, insert_groups, rollout_content
from rewardline._pipeline.store.rows.rubrics import is_readable, load_rubric, save_rubric
from rewardline._pipeline.store.rows.scores import score_row

_CONTENT = ("prompt", "prompt_messages", "completion", "completion_messages", "length", "extra", "given")
_LOCK_KEYS = text("SELECT pg_advisory_xact_lock(key) FROM unnest(CAST(:keys AS bigint[])) AS key")


def add_rollouts(
    connection: Connection,
    submissions: Sequence[RolloutSubmission],
    unconfirmed: Sequence[int | InputError] = (),
    setup: str | None = None,
) -> tuple[list[int | InputError], list[Backlog]]:
    """Each rollout's id, and the work now due. A rollout that contradicts its group is refused alone.

    `unconfirmed` is what this returned for the same submissions, in a transaction that may have committed.
    """
    _lock_keys(connection, [submission.key for submission in submissions])
    if _was_committed(connection, submissions, unconfirmed):
        return list(unconfirmed), []
    for run, rubric_hash in sorted(
        used := {(each.run, each.rubric.hash): each.rubric for each in submissions}
    ):
        save_rubric(connection, run, used[run, rubric_hash], setup)
    placed, backlog = add_in_bulk(connection, submissions, setup)
    places: list[int | InputError] = []
    for index, submission in enumerate(submissions):
        try:
            rollout_id, due = (
                (placed[index], [])
                if index in placed
                else _add_rollout(connection, setup, **vars(submission))
            )
        except InputError as error:
            places.append(error)
        else:
            places.append(rollout_id)
            backlog += due
    totals: Counter[Backlog] = Counter()
    for each in backlog:
        totals[replace(each, count=0)] += each.count
    return places, [replace(each, count=count) for each, count in totals.items()]


def _was_committed(
    connection: Connection, submissions: Sequence[RolloutSubmission], places: Sequence[int | InputError]
) -> bool:
    claimed = [pair for pair in zip(places, submissions, strict=False) if isinstance(pair[0], int)]
    if not claimed:
        return False
    # Not by id alone: after a rollback, SQLite gives the same ids to the next writer.
    rows = select(rollouts, groups.c.name).join(groups).where(in_ids(rollouts.c.id))
    stored = {row.id: row for row in connection.execute(rows, {"ids": [place for place, _ in claimed]})}
    return all(
        (row := stored.get(place))
        and row.name == submission.single.id
        and _has_content(row, rollout_content(submission.single, 0))
        for place, submission in claimed
    )


def _has_content(rollout: Record, content: Mapping[str, Any]) -> bool:
    return all(getattr(rollout, key) == content[key] for key in _CONTENT)


def _add_rollout(
    connection: Connection,
    setup: str | None,
    run: str,
    single: CheckedGroup,
    rubric: Rubric,
    size: int,
    position: int | None,
    compared: bool,
) -> tuple[int, list[Backlog]]:
    fields = group_row(run, single, rubric) | {"size": size}
    content = rollout_content(single, 0)

    group = _latest(connection, run, single.split, single.step, str(fields["name"]))
    if group and group.assembling_at is None and not score_alike(group.setup, setup):
        group = None  # its scores are those of other functions or models
    present = _present(connection, group.id) if group and _is_same_group(group, fields, rubric) else {}
    if position is None:
        position = next((free for free in range(size) if free not in present), None)
        if position is None:
            position, present = 0, {}
    old = present.pop(position, None)
    if group and old and _has_content(old, content):
        if group.assembling_at is None:
            connection.execute(update(rollouts).where(rollouts.c.id == old.id).values(sent_again=True))
        return old.id, []

    if group and (present or old) and group.assembling_at is not None:
        # It keeps the setup of its first rollout, so that all are scored alike.
        group_id, new_work = group.id, NewWork(run, group.setup)
        connection.execute(update(groups).where(groups.c.id == group_id).values(assembling_at=now()))
        if old:
            cancel(connection, group, "another rollout took its position", old.id)
            connection.execute(update(rollouts).where(rollouts.c.id == old.id).values(position=None))
    else:
        new_work = NewWork(run, setup)
        assembling = fields | {"setup": setup, "assembling_at": database_time(connection)}
        [group_id] = insert_groups(connection, [(single, assembling)]).values()
        new_work.for_group(rubric, group_id, single.step, assembling=True)
        if old and compared:
            # A trainer that resumes sends the whole group anew, and the old siblings are another policy's.
            present = {at: sibling for at, sibling in present.items() if sibling.sent_again}
        if group and present:
            copy_images(connection, {group.id: group_id})
        for sibling in present.values():
            _carry_over(connection, sibling, group_id, single.step, rubric, new_work)

    store_images(connection, [(group_id, single)])
    rollout_id = _insert_rollout(connection, group_id, position, content)
    new_work.for_rollout(rubric, group_id, single.step, rollout_id)
    backlog = new_work.insert(connection)
    if len(present) + 1 == size:
        backlog += into_batch(connection, run, [group_id])[1]
    return rollout_id, backlog


def collect(
    connection: Connection, run: str, split: str, step: int | None, names: Sequence[str]
) -> tuple[str, list[Backlog]]:
    steps = _last_steps(connection, run, split, names) if step is None else dict.fromkeys(names, step)
    keys = [(run, split, steps[name], name) for name in names]
    _lock_keys(connection, keys)
    group_ids = [connection.scalar(_latest_id(*key)) for key in keys]
    if missing := [name for name, group_id in zip(names, group_ids, strict=True) if group_id is None]:
        raise InputError(f"collect: run '{run}' has no group '{missing[0]}' in split '{split}', step {step}")
    return into_batch(connection, run, group_ids)


def _last_steps(connection: Connection, run: str, split: str, names: Sequence[str]) -> dict[str, int]:
    """Step by step from the last, because the index leads with the step and recent groups are wanted."""
    ours = groups.c.run == run, groups.c.split == split
    last = select(func.max(groups.c.step)).where(*ours)
    steps: dict[str, int] = {}
    missing, step = set(names), connection.scalar(last)
    while missing and step is not None:
        sent = connection.scalars(select(groups.c.name).where(*ours, groups.c.step == step)).all()
        steps |= dict.fromkeys(missing.intersection(sent), step)
        missing.difference_update(sent)
        step = connection.scalar(last.where(groups.c.step < step))
    if missing:
        raise InputError(f"collect: run '{run}' has no group '{min(missing)}' in split '{split}'")
    return steps


def finish_silent(connection: Connection) -> list[Backlog]:
    """Give up on the rollouts that groups still await after a long silence."""
    overdue = groups.c.assembling_at < now() - SILENCE_SECONDS
    used = connection.scalars(select(groups.c.rubric_hash).where(overdue).distinct()).all()
    if not (readable := [each for each in used if is_readable(connection, each)]):
        return []
    silent = select(groups.c.id, groups.c.run).where(overdue, groups.c.rubric_hash.in_(readable)).limit(100)
    rows = connection.execute(silent.with_for_update(key_share=True, skip_locked=True)).all()
    return [due for group_id, run in rows for due in into_batch(connection, run, [group_id])[1]]


def into_batch(connection: Connection, run: str, group_ids: Sequence[int]) -> tuple[str, list[Backlog]]:
    for group in lock_groups(connection, group_ids).values():
        if group.assembling_at is not None:
            _seal(connection, group)
    batch_id = new_batch_id()
    create_batches(connection, {batch_id: run}, BatchState.FILLED if group_ids else BatchState.FINAL)
    add_members(connection, batch_id, group_ids)
    return batch_id, advance(connection, lock_groups(connection, group_ids))


def _seal(connection: Connection, group: Record) -> None:
    taken = connection.scalars(select(rollouts.c.position).where(rollouts.c.group_id == group.id)).all()
    for position in sorted(set(range(group.size)) - set(taken)):
        rollout_id = _insert_rollout(connection, group.id, position, {})
        names = load_rubric(connection, group.rubric_hash).weights
        connection.execute(insert(scores), [score_row(rollout_id, name, NEVER_ARRIVED) for name in names])
    connection.execute(update(groups).where(groups.c.id == group.id).values(assembling_at=None))


def _lock_keys(connection: Connection, keys: Sequence[GroupKey]) -> None:
    # A group's first rollouts have no row to lock yet. SQLite admits only one writer anyway.
    if connection.dialect.name == "postgresql":
        connection.execute(_LOCK_KEYS, {"keys": sorted(int(content_hash(key)[:15], 16) for key in set(keys))})


def _latest_id(run: str, split: str, step: int, name: str) -> Any:
    key = (groups.c.run == run, groups.c.split == split, groups.c.step == step, groups.c.name == name)
    return select(func.max(groups.c.id)).where(*key)


def _latest(connection: Connection, run: str, split: str, step: int, name: str) -> Record | None:
    latest = groups.c.id == _latest_id(run, split, step, name).correlate(None).scalar_subquery()
    return connection.execute(WHOLE_GROUPS.where(latest).with_for_update(key_share=True)).first()


def _is_same_group(group: Record, fields: Mapping[str, Any], rubric: Rubric) -> bool:
    differing = differences(group, fields, rubric)
    # Another task or rubric is a trainer that has resumed. Other differences are a caller's slip.
    task = "prompt_id" if rubric.own_prompts else "prompt"
    if differing and group.assembling_at is not None and {task, "rubric_hash"}.isdisjoint(differing):
        key = differing[0].removesuffix("_messages").removesuffix("_is_json")
        hint = "; what belongs to one rollout goes in `extra`" if key == "metadata" else ""
        raise InputError(f"score: {key}: differs from the earlier rollouts of group '{group.name}'{hint}")
    return not differing


def _present(connection: Connection, group_id: int) -> dict[int, Record]:
    arrived = rollouts.c.position.is_not(None) & rollouts.c.completion.is_not(None)
    rows = connection.execute(select(rollouts).where(rollouts.c.group_id == group_id, arrived))
    return {row.position: row for row in rows}


def _insert_rollout(connection: Connection, group_id: int, position: int, content: Mapping[str, Any]) -> int:
    row = {"group_id": group_id, "position": position, **content}
    rollout_id: int = connection.execute(insert(rollouts).returning(rollouts.c.id), row).scalar_one()
    return rollout_id


def _carry_over(
    connection: Connection, sibling: Record, group_id: int, step: int, rubric: Rubric, new_work: NewWork
) -> None:
    """Copy a rollout into a new version of its group, with its scores if they still hold."""
    copy = _insert_rollout(connection, group_id, sibling.position, {k: getattr(sibling, k) for k in _CONTENT})
    unfinished = select(work.c.id).where(work.c.group_id == sibling.group_id, work.c.rollout_id == sibling.id)
    if any(each.whole_group for each in rubric.components.values()) or connection.scalar(unfinished.limit(1)):
        new_work.for_rollout(rubric, group_id, step, copy)
    else:
        stored = connection.execute(select(scores).where(scores.c.rollout_id == sibling.id)).mappings()
        connection.execute(insert(scores), [{**row, "rollout_id": copy} for row in stored])
