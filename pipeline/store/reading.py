"""Results, as clients poll for them."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from sqlalchemy import Connection, bindparam, func, select

from pipeline.config.rubric import Rubric
from pipeline.results import ComponentResult, GroupResult, RolloutResult
from pipeline.rewards import rewards_of
from pipeline.store.assembly import Placed
from pipeline.store.rollouts import load_rollouts
from pipeline.store.rubrics import load_rubric
from pipeline.store.scores import load_scores
from pipeline.store.sql import Record, among
from pipeline.store.tables import batches, groups, members, results, results_with_rollouts, rollouts, work
from pipeline.vocabulary import Failure, Score

_BATCH = select(batches.c.run, batches.c.finished_at).where(batches.c.id == bindparam("id"))
_DONE = (
    select(members.c.id)
    .where(members.c.batch_id == bindparam("id"), members.c.state == "done")
    .order_by(members.c.ordinal)
)
_PAGE = _DONE.where(members.c.ordinal >= bindparam("start"), members.c.ordinal < bindparam("stop"))
_OWED = (
    select(func.count())
    .join_from(members, work, work.c.group_id == members.c.group_id)
    .where(members.c.state == "waiting", among(members.c.batch_id))
)
_RESULTS = (
    select(results, members.c.status, *groups.c["name", "step", "rubric_hash"], rollouts.c.id)
    .select_from(results_with_rollouts)
    .where(among(members.c.id))
    .order_by(results.c.position)
)


def run_of(connection: Connection, batch_id: str) -> str | None:
    run: str | None = connection.scalar(_BATCH, {"id": batch_id})
    return run


def is_final(connection: Connection, batch_id: str) -> bool:
    return connection.execute(_BATCH, {"id": batch_id}).one().finished_at is not None


def done_members(connection: Connection, batch_id: str) -> Sequence[int]:
    """The batch's aggregated groups, in the order of its input."""
    return connection.scalars(_DONE, {"id": batch_id}).all()


def done_members_between(connection: Connection, batch_id: str, start: int, stop: int) -> Sequence[int]:
    return connection.scalars(_PAGE, {"id": batch_id, "start": start, "stop": stop}).all()


def scores_owed(connection: Connection, batch_ids: Collection[str]) -> int:
    return connection.execute(_OWED, {"ids": batch_ids}).scalar_one()


def group_results(connection: Connection, member_ids: Sequence[int]) -> list[GroupResult]:
    rows = connection.execute(_RESULTS, {"ids": member_ids}).all()
    scores = load_scores(connection, [row.id for row in rows])
    by_member = defaultdict(list)
    for row in rows:
        by_member[row.member_id].append(row)
    return [
        _group_result(load_rubric(connection, group[0].rubric_hash), group, [scores[row.id] for row in group])
        for group in (by_member[member_id] for member_id in member_ids)
    ]


def _group_result(rubric: Rubric, rows: list[Record], scores: list[dict[str, Score]]) -> GroupResult:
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
            )
            for name in rubric.weights
        },
        errors=[row.error for row in rows],
    )


def rollout_result(connection: Connection, placed: Placed, rubric: Rubric) -> RolloutResult | None:
    """The rollout's own result, once it has all its scores."""
    scores = load_scores(connection, [placed.rollout_id])[placed.rollout_id]
    if len(scores) < len(rubric.weights):
        return None
    rollout = load_rollouts(connection, [placed.rollout_id])[placed.rollout_id] if rubric.reward else None
    rewards = rewards_of(rubric, [scores], [rollout])
    return _rollout_result(rubric, scores, rewards.totals[0], _error(rewards.errors[0]))


def rollout_result_in_group(connection: Connection, placed: Placed, rubric: Rubric) -> RolloutResult | None:
    """The rollout's result in the first batch that its group joined, once that has scaled it."""
    position = connection.scalar(select(rollouts.c.position).where(rollouts.c.id == placed.rollout_id))
    if position is None:
        replaced = Failure("cancelled", "another rollout took its position")
        return _rollout_result(rubric, dict.fromkeys(rubric.weights, replaced), None, None, 0.0)
    first = select(func.min(members.c.id)).where(members.c.group_id == placed.group_id).scalar_subquery()
    row = connection.execute(
        select(results).where(results.c.member_id == first, results.c.position == position)
    ).first()
    if row is None or row.advantage is None:
        return None
    scores = load_scores(connection, [placed.rollout_id])[placed.rollout_id]
    return _rollout_result(rubric, scores, row.reward, row.error, row.advantage)


def _rollout_result(
    rubric: Rubric,
    scores: dict[str, Score],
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
    )


def _number(score: Score) -> float | None:
    return None if isinstance(score, Failure) else score


def _error(score: Score) -> str | None:
    return str(score) if isinstance(score, Failure) else None
