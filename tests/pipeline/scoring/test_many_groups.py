"""Groups are compared many at a time, and none is touched by its neighbours."""

import random

import pytest

from rewardline._pipeline.config.advantage import AdvantageOptions
from rewardline._pipeline.scoring.advantages import ScoredGroup, advantages_by_group, group_advantages

OPTIONS = [
    *({"estimator": each} for each in ("grpo", "dr_grpo", "rloo", "gdpo", "maxrl", "opo", "none")),
    {"convention": "verl"},
    {"convention": "nemo", "leave_one_out": True},
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_a_group_has_the_same_bits_alone_and_among_others(options):
    draw, options = random.Random(0), AdvantageOptions(**options)

    def column(size):
        return draw.choices(draw.sample([None, 0.1, 0.3, 0.1 + 0.2, 1e9, draw.random()], 3), k=size)

    groups = [
        ScoredGroup(column(size), {"a": column(size)}, {"a": draw.random()}, draw.choices(range(9), k=size))
        for size in draw.choices([1, 2, 3, 8, 40], k=100)
    ]
    assert advantages_by_group(options, groups) == [group_advantages(options, *each) for each in groups]
