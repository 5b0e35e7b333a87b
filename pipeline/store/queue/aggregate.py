"""Turns scored groups into rewards and advantages, and makes their batches final."""

import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Connection

from rewardline._pipeline.common.json_values import sanitize_text
from rewardline._pipeline.common.sizes import in_parts
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.types import Failure
from rewardline._pipeline.scoring.advantages import group_advantages, scale_batch
from rewardline._pipeline.scoring.rewards import Rewards, rewards_of
from rewardline._pipeline.store.db.connection import IDLE_IN_TRANSACTION_SECONDS, allow_idle
from rewardline._pipeline.store.db.deadlines import patience
from rewardline._pipeline.store.db.dialects import Record
from rewardline._pipeline.store.queue import aggregate_queries
from rewardline._pipeline.store.rows.rollouts import load_groups
from rewardline._pipeline.store.rows.rubrics import load_rubric

log = logging.getLogger("rewardline")

SCALING_SECONDS = 600
SCALED_IN_A_SECOND = 5000  # on a slow machine


def aggregate(connection: Connection, ready: Sequence[Record]) -> None:
    def bytes_read(member: Record) -> int:
        reads_text = load_rubric(connection, member.rubric_hash).reward
        return int(member.size * member.rollout_bytes) if reads_text else 0

    for part in in_parts(ready, bytes_read):
        _aggregate(connection, part)


def _aggregate(connection: Connection, ready: Sequence[Record]) -> None:
    rubrics = {member.id: load_rubric(connection, member.rubric_hash) for member in ready}
    scores = aggregate_queries.group_scores(connection, {member.group_id for member in ready})
    with_text = load_groups(connection, {member.group_id for member in ready if rubrics[member.id].reward})
    rollouts = {rollout.id: rollout for group in with_text.values() for rollout in group}

    statuses, rows = {}, []
    for member in ready:
        rubric, group = rubrics[member.id], scores[member.group_id]
        try:
            rewards = rewards_of(rubric, list(group.values()), [rollouts.get(each) for each in group])
            rows += _result_rows(member.id, rubric, rewards)
        except Exception as error:
            log.exception("could not aggregate a group of run %s", member.run)
            size = len(group)
            rewards = Rewards([None] * size, [{}] * size, [Failure.of(error)] * size, "failed")
            rows += _result_rows(member.id, rubric, rewards)
        statuses[member.id] = rewards.status
    aggregate_queries.save_results(connection, statuses, rows)


def _result_rows(member_id: int, rubric: Rubric, rewards: Rewards) -> list[dict[str, Any]]:
    columns = {name: [row.get(name) for row in rewards.values] for name in rubric.weights}
    advantages = group_advantages(rubric.advantage, rewards.totals, columns, rubric.weights)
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
    if final := aggregate_queries.finish_complete(connection, batch_ids):
        with patience(SCALING_SECONDS):
            _scale(connection, final)
    return final


def _scale(connection: Connection, batch_ids: Collection[str]) -> None:
    together = defaultdict(list)
    unscaled = aggregate_queries.unscaled(connection, batch_ids)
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
        aggregate_queries.save_scaled(connection, [*zip(valid, scaled, strict=True), *masked])
