"""Results, as clients poll for them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, bindparam, exists, func, select

from rewardline._pipeline.common.errors import InputError, RewardlineError
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.results import ComponentResult, GroupResult, RolloutResult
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
    results_with_rollouts,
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
_RESULTS = (
    select(results, members.c.status, *groups.c["name", "step", "rubric_hash"], rollouts.c.id)
    .select_from(results_with_rollouts)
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
    rows = connection.execute(_RESULTS, {"ids": member_ids}).all()
    scores = load_scores(connection, [row.id for row in rows])
    by_member = defaultdict(list)
    for row in rows:
        by_member[row.member_id].append(row)
    rubrics = {id: load_rubric(connection, group[0].rubric_hash) for id, group in by_member.items()}
    turn_scores = load_turn_scores(
        connection, [row.id for id, rubric in rubrics.items() if rubric.per_turn for row in by_member[id]]
    )
    turns = load_turns(connection, [id for id, rubric in rubrics.items() if rubric.advantage.turns])
    said = load_details(connection, {row.id: rubrics[row.member_id] for row in rows} if details else {})
    return [
        _group_result(
            rubrics[id], by_member[id], [scores[row.id] for row in by_member[id]], turn_scores, turns, said
        )
        for id in member_ids
    ]


def _group_result(
    rubric: Rubric,
    rows: list[Record],
    scores: list[dict[str, Score]],
    turn_scores: dict[int, dict[str, TurnScores]],
    turns: dict[tuple[int, int], StoredTurns],
    details: dict[int, dict[str, Any]],
) -> GroupResult:
    advantages = [row.advantage for row in rows]
    return GroupResult(
        id=rows[0].name,
        step=rows[0].step,
        status=rows[0].status,
        rewards=[row.reward for row in rows],
        advantages=None if None in advantages else advantages,
        mask=[int(row.reward is not None) for row in rows],
        components={
            name: ComponentResult(
                scores=[_number(each[name]) for each in scores],
                advantages=[row.component_advantages[name] for row in rows],
                errors=[_error(each[name]) for each in scores],
                turn_scores=[turn_scores[row.id].get(name) for row in rows]
                if name in rubric.per_turn
                else None,
                details=[details[row.id][name] for row in rows] if details else None,
            )
            for name in rubric.weights
        },
        errors=[row.error for row in rows],
        turn_advantages=[turns[row.member_id, row.position].advantages(row.advantage) for row in rows]
        if rubric.advantage.turns and None not in advantages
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
