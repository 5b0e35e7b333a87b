"""Results, as clients poll for them."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic_core import from_json
from sqlalchemy import Connection, Text, bindparam, cast, exists, func, select

from rewardline._pipeline.common.errors import InputError, RewardlineError
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.results import ComponentResult, GroupResult, RolloutResult, Status
from rewardline._pipeline.rollouts.turns import turn_count
from rewardline._pipeline.rollouts.types import Failure, Score, TurnScores
from rewardline._pipeline.scoring.rewards import rewards_of
from rewardline._pipeline.store.db.dialects import Record, in_ids
from rewardline._pipeline.store.db.tables import (
    MemberState,
    batches,
    groups,
    members,
    results,
    rollouts,
    work,
)
from rewardline._pipeline.store.rows.rollouts import load_rollouts
from rewardline._pipeline.store.rows.rubrics import load_rubric
from rewardline._pipeline.store.rows.scores import load_details, load_scores
from rewardline._pipeline.store.rows.turns import StoredTurns, load_turn_scores, load_turns

_BATCH = select(batches.c.run, batches.c.finished_at).where(batches.c.id == bindparam("id"))
_DONE = (
    select(members.c.id)
    .where(members.c.batch_id == bindparam("id"), members.c.state == MemberState.DONE)
    .order_by(members.c.ordinal)
)
_PAGE = _DONE.where(members.c.ordinal >= bindparam("start"), members.c.ordinal < bindparam("stop"))
_PENDING = (
    select(func.count())
    .join_from(members, work, work.c.group_id == members.c.group_id)
    .where(members.c.state == MemberState.WAITING, in_ids(members.c.batch_id))
)
_same_place = (rollouts.c.group_id == members.c.group_id) & (rollouts.c.position == results.c.position)
_GROUPS = (
    select(*members.c["id", "status"], *groups.c["name", "step", "rubric_hash"])
    .join_from(members, groups)
    .where(in_ids(members.c.id))
)
_RESULTS = (
    select(results.c.member_id, rollouts.c.id, *results.c["reward", "advantage", "error"])
    .add_columns(cast(results.c.component_advantages, Text))
    .select_from(members.join(results).join(rollouts, _same_place))
    .where(in_ids(members.c.id))
    .order_by(results.c.position)
)
_PLACES = (
    select(*rollouts.c["id", "group_id", "position"], *groups.c["rubric_hash", "step"])
    .add_columns(exists().where(work.c.rollout_id == rollouts.c.id).label("pending"))
    .join_from(rollouts, groups)
    .where(in_ids(rollouts.c.id))
)
_first = select(func.min(members.c.id)).where(in_ids(members.c.group_id)).group_by(members.c.group_id)
_IN_FIRST_BATCH = (
    select(members.c.group_id, *results.c["member_id", "position", "reward", "advantage", "error"])
    .join_from(members, results)
    .where(members.c.id.in_(_first.correlate(None)), results.c.advantage.is_not(None))
)

RolloutRef = tuple[int, bool]
"""A single rollout's id, and whether its result is to wait for its group."""


class UnknownBatch(InputError):
    """It never was in this store, or has been pruned."""


def run_of(connection: Connection, batch_id: str) -> str | None:
    run: str | None = connection.scalar(_BATCH, {"id": batch_id})
    return run


def is_final(connection: Connection, batch_id: str) -> bool:
    batch = connection.execute(_BATCH, {"id": batch_id}).first()
    if batch is None:
        raise UnknownBatch(f"the store no longer has the batch '{batch_id}'; it has been pruned")
    return batch.finished_at is not None


def done_members(connection: Connection, batch_id: str) -> Sequence[int]:
    """The batch's aggregated groups, in the order of its input."""
    return connection.scalars(_DONE, {"id": batch_id}).all()


def done_members_between(connection: Connection, batch_id: str, start: int, stop: int) -> Sequence[int]:
    return connection.scalars(_PAGE, {"id": batch_id, "start": start, "stop": stop}).all()


def pending_in_batches(connection: Connection, batch_ids: Collection[str]) -> int:
    return connection.execute(_PENDING, {"ids": batch_ids}).scalar_one()


def group_results(
    connection: Connection, member_ids: Sequence[int], details: bool = False
) -> list[GroupResult]:
    found = {group.id: group for group in connection.execute(_GROUPS, {"ids": member_ids}).all()}
    rubrics = {id: load_rubric(connection, group.rubric_hash) for id, group in found.items()}
    by_member, by_rollout = defaultdict(list), {}
    for row in map(tuple, connection.execute(_RESULTS, {"ids": member_ids}).all()):
        by_member[row[0]].append(row)
        by_rollout[row[1]] = rubrics[row[0]]
    scores = load_scores(connection, by_rollout)
    turn_scores = load_turn_scores(connection, [id for id, rubric in by_rollout.items() if rubric.per_turn])
    turns = load_turns(connection, [id for id, rubric in rubrics.items() if rubric.advantage.turns])
    said = load_details(connection, by_rollout if details else {})

    def result(member_id: int) -> GroupResult:
        group, rubric = found[member_id], rubrics[member_id]
        _, ids, rewards, advantages, errors, as_json = map(list, zip(*by_member[member_id], strict=True))
        by_name = from_json(f"[{','.join(as_json)}]")
        return group_result(
            rubric,
            group,
            group.status,
            rewards,
            errors,
            advantages=None if None in advantages else advantages,
            component_advantages={name: [each[name] for each in by_name] for name in rubric.weights},
            scores=[scores[id] for id in ids],
            turn_scores=[turn_scores[id] for id in ids] if rubric.per_turn else [],
            turns=[turns[member_id, at] for at in range(len(ids))] if rubric.advantage.turns else [],
            details=[said[id] for id in ids] if details else None,
        )

    return list(map(result, member_ids))


def group_result(
    rubric: Rubric,
    group: Record,
    status: Status,
    rewards: list[float | None],
    errors: list[str | None],
    *,
    advantages: list[float] | None,
    component_advantages: Mapping[str, list[float]],
    scores: Sequence[Mapping[str, Score]],
    turn_scores: Sequence[Mapping[str, TurnScores]],
    turns: Sequence[StoredTurns],
    details: Sequence[Mapping[str, Any]] | None = None,
) -> GroupResult:
    """The lists have an entry for each rollout."""
    components = {}
    for name in rubric.weights:
        column = [each[name] for each in scores]
        components[name] = ComponentResult(
            scores=[None if isinstance(each, Failure) else each for each in column],
            advantages=component_advantages[name],
            errors=[str(each) if isinstance(each, Failure) else None for each in column],
            turn_scores=[each.get(name) for each in turn_scores] if name in rubric.per_turn else None,
            details=[each[name] for each in details] if details else None,
        )
    return GroupResult(
        id=group.name,
        step=group.step,
        status=status,
        rewards=rewards,
        advantages=advantages,
        mask=[int(reward is not None) for reward in rewards],
        components=components,
        errors=errors,
        turn_advantages=list(map(StoredTurns.advantages, turns, advantages))
        if turns and advantages
        else None,
    )


def rollout_results(
    connection: Connection, refs: Sequence[RolloutRef], details: bool = False
) -> list[RolloutResult | RewardlineError | None]:
    """None for those that are not ready. The number of statements does not grow with `refs`."""
    places = {row[0]: row for row in connection.execute(_PLACES, {"ids": [id for id, _ in refs]}).all()}
    scored = {id: place for id, place in places.items() if not place.pending}
    compared = {scored[id].group_id for id, in_group in refs if in_group and id in scored}
    rows = connection.execute(_IN_FIRST_BATCH, {"ids": compared}).all() if compared else []
    in_batch = {(row.group_id, row.position): row for row in rows}
    # Read after the results, so that each of those finds all of its scores.
    scores = load_scores(connection, scored)
    rubrics = {id: load_rubric(connection, place.rubric_hash) for id, place in scored.items()}
    texts = load_rollouts(connection, [id for id, rubric in rubrics.items() if rubric.reward])
    turn_scores = load_turn_scores(connection, [id for id, rubric in rubrics.items() if rubric.per_turn])
    by_turn = {scored[id].group_id for id, rubric in rubrics.items() if rubric.advantage.turns}
    turns = load_turns(connection, {row.member_id for row in rows if row.group_id in by_turn})
    # One that another has replaced has no results of its own, but still gets a zero for each turn.
    replaced_ids = [
        id for id, place in scored.items() if place.position is None and place.group_id in by_turn
    ]
    texts |= load_rollouts(connection, replaced_ids)

    def result(id: int, in_group: bool) -> RolloutResult | RewardlineError | None:
        if id not in scored:
            return (
                None if id in places else RewardlineError("the rollout was pruned before its result was read")
            )
        place, rubric = scored[id], rubrics[id]
        if in_group and place.position is None:
            replaced = Failure("cancelled", "another rollout took its position")
            found = _rollout_result(rubric, dict.fromkeys(rubric.weights, replaced), {}, None, None, 0.0)
            zeros = [0.0] * turn_count(texts[id].completion) if rubric.advantage.turns else None
            return replace(found, turn_advantages=zeros)
        if len(scores[id]) < len(rubric.weights):
            return None
        if in_group:
            if (row := in_batch.get((place.group_id, place.position))) is None:
                return None
            found = _rollout_result(rubric, scores[id], turn_scores[id], row.reward, row.error, row.advantage)
            stored = turns.get((row.member_id, row.position))
            return replace(found, turn_advantages=stored.advantages(row.advantage)) if stored else found
        rewards = rewards_of(rubric, [scores[id]], [texts.get(id)], place.step)
        return _rollout_result(
            rubric, scores[id], turn_scores[id], rewards.totals[0], _error(rewards.errors[0])
        )

    found = [result(*ref) for ref in refs]
    said = load_details(connection, rubrics if details else {})
    return [
        replace(each, details=said[id]) if details and isinstance(each, RolloutResult) else each
        for (id, _), each in zip(refs, found, strict=True)
    ]


def _rollout_result(
    rubric: Rubric,
    scores: dict[str, Score],
    turn_scores: dict[str, TurnScores],
    reward: float | None,
    error: str | None,
    advantage: float | None = None,
) -> RolloutResult:
    return RolloutResult(
        reward=reward,
        scores={name: _number(scores[name]) for name in rubric.weights},
        errors={name: _error(scores[name]) for name in rubric.weights},
        error=error,
        advantage=advantage,
        turn_scores={name: turn_scores.get(name) for name in rubric.per_turn},
    )


def _number(score: Score) -> float | None:
    return None if isinstance(score, Failure) else score


def _error(score: Score) -> str | None:
    return str(score) if isinstance(score, Failure) else None
