"""From a group's scores to what each turn earned, and how that compares with other turns."""

import json
import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from rewardline._pipeline.config.advantage import AdvantageOptions
from rewardline._pipeline.rollouts.types import TurnScores
from rewardline._pipeline.scoring.advantages import above_the_mean


class TurnResult(NamedTuple):
    """A masked rollout's turns have no reward or return."""

    reward: float | None
    discounted_return: float | None
    credit: float
    """What its advantage has beyond its share of the rollout's."""


MASKED_TURN = TurnResult(None, None, 0.0)


class UnusableStates(ValueError):
    pass


def turn_rewards(
    count: int,
    values: Mapping[str, float],
    turn_scores: Mapping[str, TurnScores],
    weights: Mapping[str, float],
) -> list[float]:
    """`values` are a rollout's scores after `on_failure`. Any not in `turn_scores` goes to its last turn."""
    terms: list[list[float]] = [[] for _ in range(count)]
    for name, value in values.items():
        if name in turn_scores:
            for of_turn, score in zip(terms, turn_scores[name], strict=True):
                of_turn.append(weights[name] * (score or 0.0))
        elif terms:
            terms[-1].append(weights[name] * value)
    return [math.fsum(each) for each in terms]


def discounted_returns(rewards: Sequence[float], gamma: float) -> list[float]:
    returns, later = [], 0.0
    for reward in reversed(rewards):
        later = reward + gamma * later
        returns.append(later)
    return returns[::-1]


def comparison_keys(compare: str, count: int, extra: Mapping[str, Any]) -> Sequence[Hashable]:
    """One for each turn of a rollout. Turns with equal keys are compared with each other."""
    if compare != "state":
        return range(count) if compare == "position" else [None] * count
    if not isinstance(states := extra.get("states"), list):
        raise UnusableStates("`compare: state` needs `states` in `extra`: a list with one for each turn")
    if len(states) != count:
        raise UnusableStates(f"`states` has {len(states)} entries for {count} turns")
    if None in states:
        raise UnusableStates(f"`states` has null for turn {states.index(None) + 1}")
    return [json.dumps(state, sort_keys=True) for state in states]


def compare_turns(
    options: AdvantageOptions,
    rewards: Sequence[Sequence[float] | None],
    keys: Sequence[Sequence[Hashable]],
) -> list[list[TurnResult]]:
    """Both have an entry for each turn of each rollout, except that a masked rollout's rewards are None."""
    assert options.turns is not None
    returns = [discounted_returns(each or [], options.turns.gamma) for each in rewards]
    compared: dict[Hashable, list[float]] = defaultdict(list)
    for own_rewards, own_returns, own_keys in zip(rewards, returns, keys, strict=True):
        if own_rewards is not None:
            for key, value in zip(own_keys, own_returns, strict=True):
                compared[key].append(value)
    # Each is taken in the order in which it was put in.
    standings = {key: iter(above_the_mean(options, values)) for key, values in compared.items()}
    return [
        [MASKED_TURN] * len(own_keys)
        if own_rewards is None
        else [
            TurnResult(reward, value, options.turns.weight * next(standings[key]) + 0.0)
            for reward, value, key in zip(own_rewards, own_returns, own_keys, strict=True)
        ]
        for own_rewards, own_returns, own_keys in zip(rewards, returns, keys, strict=True)
    ]


def turn_advantages(episode_weight: float, advantage: float, turns: Sequence[TurnResult]) -> list[float]:
    """`advantage` is the rollout's, after any scaling of its batch."""
    return [episode_weight * advantage + turn.credit for turn in turns]
