"""From the stored scores of groups to their rewards and advantages. Nothing is written here."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import Connection, select

from rewardline._pipeline.common.json_values import sanitize_text
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.results import GroupResult
from rewardline._pipeline.rollouts.turns import turn_count
from rewardline._pipeline.rollouts.types import Failure, Rollout, Score, TurnScores
from rewardline._pipeline.scoring.advantages import GroupAdvantages, ScoredGroup, advantages_by_group
from rewardline._pipeline.scoring.rewards import Rewards, rewards_of
from rewardline._pipeline.scoring.turn_advantages import (
    MASKED_TURN,
    TurnResult,
    UnusableStates,
    compare_turns,
    comparison_keys,
    turn_rewards,
)
from rewardline._pipeline.store.db.dialects import Record, in_ids
from rewardline._pipeline.store.db.tables import rollouts
from rewardline._pipeline.store.queue.poll import group_result
from rewardline._pipeline.store.rows.rollouts import load_groups
from rewardline._pipeline.store.rows.rubrics import load_rubric
from rewardline._pipeline.store.rows.scores import load_scores
from rewardline._pipeline.store.rows.turns import StoredTurns, load_turn_scores

log = logging.getLogger("rewardline")

# Not joined with the scores: PostgreSQL would plan that on an empty table, and then read all of it each time.
_ROLLOUTS = (
    select(*rollouts.c["group_id", "id", "length"])
    .where(in_ids(rollouts.c.group_id), rollouts.c.position.is_not(None))
    .order_by(rollouts.c.group_id, rollouts.c.position)
)


@dataclass
class GroupOutcome:
    """The lists have an entry for each rollout, in order of position, even for one that never arrived."""

    member: Record
    rubric: Rubric
    scores: list[dict[str, Score]]
    turn_scores: list[dict[str, TurnScores]]
    lengths: list[int | None]
    rewards: Rewards
    turns: list[StoredTurns]
    in_group: GroupAdvantages
    advantages: list[float] | None
    """None until its batch is scaled."""

    @property
    def errors(self) -> list[str | None]:
        return [sanitize_text(str(error)) if error else None for error in self.rewards.errors]

    def result(self) -> GroupResult:
        """What `poll` would read once it is stored."""
        return group_result(
            self.rubric,
            self.member,
            self.rewards.status,
            self.rewards.totals,
            self.errors,
            advantages=self.advantages,
            component_advantages=self.in_group.components,
            scores=self.scores,
            turn_scores=self.turn_scores,
            turns=self.turns,
        )


def reads_rollouts(rubric: Rubric) -> bool:
    return bool(rubric.reward or rubric.advantage.turns)


def outcomes_of(connection: Connection, ready: Sequence[Record]) -> list[GroupOutcome]:
    """`ready` are rows of members and their groups. An error in one group fails only that group."""
    alike = defaultdict(list)
    for member in ready:
        alike[member.rubric_hash].append(member)
    found = {
        outcome.member.id: outcome
        for rubric_hash, each in alike.items()
        for outcome in _under(connection, load_rubric(connection, rubric_hash), each)
    }
    return [found[member.id] for member in ready]


def _under(connection: Connection, rubric: Rubric, ready: Sequence[Record]) -> list[GroupOutcome]:
    options, group_ids = rubric.advantage, {member.group_id for member in ready}
    ids_by_group, lengths = defaultdict(list), {}
    for group_id, rollout_id, length in connection.execute(_ROLLOUTS, {"ids": group_ids}).all():
        ids_by_group[group_id].append(rollout_id)
        lengths[rollout_id] = length
    scored = load_scores(connection, lengths)
    with_text = load_groups(connection, group_ids if reads_rollouts(rubric) else (), bool(rubric.reward))
    texts = {rollout.id: rollout for group in with_text.values() for rollout in group}
    by_turn = load_turn_scores(connection, lengths if rubric.per_turn else ())

    def outcomes(members: Sequence[Record], failure: Failure | None = None) -> list[GroupOutcome]:
        earned, groups = [], []
        for member in members:
            group = ids_by_group[member.group_id]
            raw, turn_scores = [scored[each] for each in group], [by_turn.get(each, {}) for each in group]
            arrived, tokens = list(map(texts.get, group)), list(map(lengths.get, group))
            if failure:
                rewards = Rewards.all_failed(rubric, len(group), failure)
                turns = [[MASKED_TURN] * turn_count(each.completion) if each else [] for each in arrived]
            else:
                rewards = rewards_of(rubric, raw, arrived, member.step)
                turns = _turn_results(rubric, rewards, arrived, turn_scores) if options.turns else []
            stored = (
                [StoredTurns(options.turns.episode_weight, each) for each in turns] if options.turns else []
            )
            earned.append((member, rubric, raw, turn_scores, tokens, rewards, stored))
            columns = {name: [row.get(name) for row in rewards.values] for name in rubric.weights}
            groups.append(ScoredGroup(rewards.totals, columns, rewards.weights, tokens))
        return [
            GroupOutcome(*fields, compared, None if options.batch_norm else compared.scalar)
            for fields, compared in zip(earned, advantages_by_group(options, groups), strict=True)
        ]

    # Not recursive: a closure that names itself would keep the texts until the next garbage collection.
    def alone(member: Record) -> list[GroupOutcome]:
        try:
            return outcomes([member])
        except Exception as error:
            return outcomes([member], _failure(error, member.run))

    with suppress(Exception):
        return outcomes(ready)
    return [outcome for member in ready for outcome in alone(member)]


def _failure(error: Exception, run: str) -> Failure:
    if isinstance(error, UnusableStates):  # in a replay, since a submission is checked
        return Failure("invalid", str(error))
    log.error("could not aggregate a group of run %s", run, exc_info=error)
    return Failure.of(error)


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
