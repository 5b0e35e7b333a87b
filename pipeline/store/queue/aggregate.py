"""Turns scored groups into rewards and advantages, and makes their batches final.

An aggregator does this in one transaction, so a crash leaves nothing to recover.
"""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, exists, func, not_, select, update

from rewardline._pipeline.common.json_values import sanitize_text
from rewardline._pipeline.common.sizes import in_parts
from rewardline._pipeline.common.worker_kinds import AGGREGATOR_QUEUE, chunk_size
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.turns import turn_count
from rewardline._pipeline.rollouts.types import Backlog, Failure, Rollout, Score, TurnScores
from rewardline._pipeline.scoring.advantages import group_advantages, scale_batch
from rewardline._pipeline.scoring.rewards import Rewards, rewards_of
from rewardline._pipeline.scoring.turn_advantages import (
    MASKED_TURN,
    TurnResult,
    UnusableStates,
    compare_turns,
    comparison_keys,
    turn_rewards,
)
from rewardline._pipeline.store.db.connection import IDLE_IN_TRANSACTION_SECONDS, allow_idle
from rewardline._pipeline.store.db.deadlines import patience
from rewardline._pipeline.store.db.dialects import (
    Record,
    in_ids,
    inlined,
    insert_rows,
    unindexed,
    update_rows,
)
from rewardline._pipeline.store.db.tables import (
    MemberState,
    batches,
    groups,
    members,
    results,
    results_with_rollouts,
    rollouts,
    scores,
    turn_results,
)
from rewardline._pipeline.store.queue.batches import ENTER, BatchState, awaits_parts
from rewardline._pipeline.store.rows.rollouts import load_groups
from rewardline._pipeline.store.rows.rubrics import load_rubric
from rewardline._pipeline.store.rows.scores import SCORE_COLUMNS, by_rollout
from rewardline._pipeline.store.rows.turns import StoredTurns, load_turn_scores

log = logging.getLogger("rewardline")

SCALING_SECONDS = 600
SCALED_IN_A_SECOND = 5000  # on a slow machine

_ready = members.c.state == inlined(MemberState.READY)
_wanted = _ready, not_(in_ids(members.c.batch_id, "set_aside"))
_members = select(
    *members.c["id", "batch_id", "group_id"], *groups.c["run", "step", "rubric_hash", "size", "rollout_bytes"]
).join_from(members, groups)
_BY_ID = _members.where(in_ids(members.c.id))
_TAKE = (
    _members.where(*_wanted)
    .order_by(unindexed(members.c.id))
    .limit(chunk_size(AGGREGATOR_QUEUE))
    .with_for_update(of=members, key_share=True, skip_locked=True)
)
_SCORES = (
    select(rollouts.c.group_id, *SCORE_COLUMNS)
    .join_from(rollouts, scores)
    .where(in_ids(rollouts.c.group_id), rollouts.c.position.is_not(None))
    .order_by(rollouts.c.position)
)
_LENGTHS = select(*rollouts.c["id", "length"]).where(in_ids(rollouts.c.group_id))
_DONE = update(members).where(in_ids(members.c.id)).values(state=MemberState.DONE)
_LOCK = (
    select(batches.c.id).where(in_ids(batches.c.id)).order_by(batches.c.id).with_for_update(key_share=True)
)
_FINISH = (
    ENTER[BatchState.FINAL]
    .where(
        ~awaits_parts,
        *(
            ~exists().where(members.c.batch_id == batches.c.id, members.c.state == state)
            for state in (MemberState.WAITING, MemberState.READY)
        ),
    )
    .returning(batches.c.id, batches.c.finished_at - batches.c.created_at)
)
_UNSCALED = (
    select(*results.c["member_id", "position", "reward", "group_advantage"], rollouts.c.length)
    .add_columns(members.c.batch_id, *groups.c["rubric", "rubric_hash"])
    .select_from(results_with_rollouts)
    .where(in_ids(members.c.batch_id), results.c.advantage.is_(None))
    .order_by(members.c.ordinal, results.c.position)
)


def ready_backlog(connection: Connection, set_aside: Collection[str] = ()) -> list[Backlog]:
    key = groups.c.run, groups.c.step
    counts = select(*key, func.count()).join_from(members, groups).where(*_wanted).group_by(*key)
    rows = connection.execute(counts, {"set_aside": set_aside})
    return [Backlog(AGGREGATOR_QUEUE, run, step, None, count) for run, step, count in rows]


def take_ready(connection: Connection, set_aside: Collection[str]) -> Sequence[Record]:
    """Scored groups, but for those of the batches that are set aside."""
    return connection.execute(_TAKE, {"set_aside": set_aside}).all()


def take(connection: Connection, member_ids: Collection[int]) -> Sequence[Record]:
    """Members that the caller's own transaction has made, and so need no lock."""
    return connection.execute(_BY_ID, {"ids": member_ids}).all()


def aggregate(connection: Connection, ready: Sequence[Record]) -> None:
    def bytes_read(member: Record) -> int:
        reads_text = _reads_rollouts(load_rubric(connection, member.rubric_hash))
        return int(member.size * member.rollout_bytes) if reads_text else 0

    for part in in_parts(ready, bytes_read):
        _aggregate(connection, part)


def _reads_rollouts(rubric: Rubric) -> bool:
    return bool(rubric.reward or rubric.advantage.turns)


def _aggregate(connection: Connection, ready: Sequence[Record]) -> None:
    rubrics = {member.id: load_rubric(connection, member.rubric_hash) for member in ready}
    scored = _group_scores(connection, {member.group_id for member in ready})
    with_text = load_groups(
        connection,
        {member.group_id for member in ready if _reads_rollouts(rubrics[member.id])},
        images=any(rubric.reward for rubric in rubrics.values()),
    )
    texts = {rollout.id: rollout for group in with_text.values() for rollout in group}
    weighed = {member.group_id for member in ready if rubrics[member.id].advantage.estimator == "opo"}
    lengths: dict[int, int | None] = (
        dict(connection.execute(_LENGTHS, {"ids": weighed}).all()) if weighed else {}
    )

    by_turn = {member.group_id for member in ready if rubrics[member.id].advantage.turns}
    turn_scores = load_turn_scores(connection, [each for group_id in by_turn for each in scored[group_id]])

    statuses, rows, turn_rows = {}, [], []
    for member in ready:
        rubric, group = rubrics[member.id], scored[member.group_id]
        arrived, options, turns = [texts.get(each) for each in group], rubric.advantage.turns, []
        try:
            rewards = rewards_of(rubric, list(group.values()), arrived, member.step)
            if options:
                turns = _turn_results(rubric, rewards, arrived, [turn_scores[each] for each in group])
            rows += _result_rows(member.id, rubric, rewards, [lengths.get(each) for each in group])
        except Exception as error:
            if isinstance(error, UnusableStates):  # in a replay, since a submission is checked
                failure = Failure("invalid", str(error))
            else:
                log.exception("could not aggregate a group of run %s", member.run)
                failure = Failure.of(error)
            rewards = Rewards.all_failed(rubric, len(group), failure)
            turns = [[MASKED_TURN] * turn_count(each.completion) if each else [] for each in arrived]
            rows += _result_rows(member.id, rubric, rewards, [None] * len(group))
        statuses[member.id] = rewards.status
        if options:
            turn_rows += [
                StoredTurns(options.episode_weight, each).row(member.id, at) for at, each in enumerate(turns)
            ]
    if turn_rows:
        insert_rows(connection, turn_results, turn_rows)
    _save_results(connection, statuses, rows)


def _turn_results(
    rubric: Rubric,
    rewards: Rewards,
    arrived: Sequence[Rollout | None],
    turn_scores: Sequence[Mapping[str, TurnScores]],
) -> list[list[TurnResult]]:
    assert rubric.advantage.turns is not None
    keys = [
        comparison_keys(rubric.advantage.turns.compare, turn_count(each.completion), each.extra)
        if each
        else []
        for each in arrived
    ]
    earned = [
        None if total is None else turn_rewards(len(own_keys), values, by_turn, rewards.weights)
        for total, values, by_turn, own_keys in zip(
            rewards.totals, rewards.values, turn_scores, keys, strict=True
        )
    ]
    return compare_turns(rubric.advantage, earned, keys)


def _group_scores(
    connection: Connection, group_ids: Collection[int]
) -> Mapping[int, dict[int, dict[str, Score]]]:
    """Each group's scores by rollout, in order of position. Rollouts that never arrived are included."""
    rows = defaultdict(list)
    for group_id, *score in connection.execute(_SCORES, {"ids": group_ids}).all():
        rows[group_id].append(score)
    return {group_id: by_rollout(each) for group_id, each in rows.items()}


def _save_results(connection: Connection, statuses: Mapping[int, str], rows: list[dict[str, Any]]) -> None:
    insert_rows(connection, results, rows)
    for status in set(statuses.values()):
        ids = [member_id for member_id, each in statuses.items() if each == status]
        connection.execute(_DONE, {"ids": ids, "status": status})


def _result_rows(
    member_id: int, rubric: Rubric, rewards: Rewards, lengths: Sequence[int | None]
) -> list[dict[str, Any]]:
    columns = {name: [row.get(name) for row in rewards.values] for name in rubric.weights}
    advantages = group_advantages(rubric.advantage, rewards.totals, columns, rewards.weights, lengths)
    return [
        {
            "member_id": member_id,
            "position": position,
            "reward": reward,
            "group_advantage": advantage,
            "advantage": None if rubric.advantage.batch_norm else advantage,
            "component_advantages": {
                name: values[position] for name, values in advantages.components.items()
            },
            "error": error and sanitize_text(str(error)),
        }
        for position, (reward, advantage, error) in enumerate(
            zip(rewards.totals, advantages.scalar, rewards.errors, strict=True)
        )
    ]


def finish(connection: Connection, batch_ids: Collection[str]) -> dict[str, float]:
    """Scale those whose groups are all done, and make them final. Returns the seconds that each took."""
    # Without the lock, two aggregators that end a batch together would each leave it to the other.
    connection.execute(_LOCK, {"ids": batch_ids}).all()
    final: dict[str, float] = dict(connection.execute(_FINISH, {"ids": batch_ids}).all())
    if final:
        with patience(SCALING_SECONDS):
            _scale(connection, final)
    return final


def _scale(connection: Connection, batch_ids: Collection[str]) -> None:
    together = defaultdict(list)
    unscaled = connection.execute(_UNSCALED, {"ids": batch_ids}).all()
    if len(unscaled) > SCALED_IN_A_SECOND:
        allow_idle(connection, IDLE_IN_TRANSACTION_SECONDS + len(unscaled) / SCALED_IN_A_SECOND)
    options = {
        each: load_rubric(connection, each).advantage for each in {row.rubric_hash for row in unscaled}
    }
    for row in unscaled:
        advantage = options[row.rubric_hash]
        together[advantage, row.batch_id, row.rubric if advantage.batch_norm == "rubric" else None].append(
            row
        )
    for (advantage, _, _), rows in together.items():
        valid = [row for row in rows if row.reward is not None]
        scaled = scale_batch(
            advantage,
            [row.group_advantage for row in valid],
            [row.reward for row in valid],
            [row.length for row in valid],
        )
        masked = [(row, 0.0) for row in rows if row.reward is None]
        changed = [(*row[:2], value) for row, value in [*zip(valid, scaled, strict=True), *masked]]
        update_rows(connection, results, ("member_id", "position", "advantage"), changed)
