"""The orders in which a judge sees a group. They follow from its content, so it always asks the same."""

import random
from itertools import combinations
from typing import Any

from rewardline._pipeline.common.json_values import content_hash
from rewardline._pipeline.components.judge import Judge

Order = list[int]


def orders_of(judge: Judge, each: list[dict[str, Any]], sample: int) -> list[Order]:
    """Which rollouts each question of this sample shows. `each` has their variables."""
    if not judge.whole_group:
        return [[0]]
    if judge.scope == "group":
        return [_balanced(each, sample, judge.samples)]
    order = _shuffled(each, sample)
    if judge.pairs == "all" or len(order) < 3:
        pairs = list(combinations(order, 2))
    else:
        pairs = list(zip(order, order[1:] + order[:1], strict=True))
    return [shown for one, other in pairs for shown in ([one, other], [other, one])]


def _balanced(each: list[dict[str, Any]], sample: int, samples: int) -> Order:
    """Each n samples put each of n rollouts in each place once. Those left over come with their reverses."""
    shift = sample % len(each)
    order = _shuffled(each, sample - shift)
    if sample - shift + len(each) <= samples:
        return order[shift:] + order[:shift]
    shift, reverse = shift - shift % 2, shift % 2
    return (order[shift:] + order[:shift])[:: -1 if reverse else 1]


def _shuffled(each: list[dict[str, Any]], sample: int) -> Order:
    order = sorted(range(len(each)), key=lambda index: (each[index]["completion"], each[index]["prompt"]))
    seed = [each[order[0]]["prompt"], [each[index]["completion"] for index in order], sample]
    random.Random(content_hash(seed)).shuffle(order)
    return order
