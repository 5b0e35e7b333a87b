"""The rule for turns, against examples worked out from the papers and a direct reading of its formula."""

import itertools
import random
import statistics

import pytest
from pydantic import ValidationError

from rewardline import InputError
from rewardline._pipeline.config.advantage import AdvantageOptions
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.scoring.advantages import group_advantages
from rewardline._pipeline.scoring.groups import check_group
from rewardline._pipeline.scoring.turn_advantages import (
    compare_turns,
    comparison_keys,
    turn_advantages,
    turn_rewards,
)
from tests.support.turns import BY_TURN, earning, turn_rubric


def advantages(rewards, states=None, masked=(), estimator="dr_grpo", **turns):
    options = AdvantageOptions(estimator=estimator, turns=turns)
    keys = [
        comparison_keys(options.turns.compare, len(each), {"states": states and list(states[at])})
        for at, each in enumerate(rewards)
    ]
    kept = [None if at in masked else each for at, each in enumerate(rewards)]
    totals = [None if each is None else sum(each) for each in kept]
    wholes = group_advantages(options, totals, {}, {}).scalar
    compared = compare_turns(options, kept, keys)
    return [
        turn_advantages(options.turns.episode_weight, *pair) for pair in zip(wholes, compared, strict=True)
    ]


def near(rollouts, tolerance=1e-9):
    return [pytest.approx(each, abs=tolerance) for each in rollouts]


def test_returns_are_summed_before_they_are_compared():
    found = advantages([[1, 0, 1], [1, 1], [0]], episode_weight=0)
    assert found == near([[2 / 3, 0, 0], [2 / 3, 0], [-4 / 3]])


def test_comparing_by_state_is_gigpo():
    found = advantages([[0, 1], [0, 0, 0], [0, 0, 1]], ["st", "stt", "sut"], compare="state", gamma=0.9)
    assert found == near([[0.663, 0.833], [-1.237, -1.167, -1.167], [0.573, 0.333, 0.833]], 1e-3)


def test_by_position_without_the_episode_it_is_mt_grpos_cae():
    turn, outcome = [0.2, 0, 0.2, 0], [1, 1, 0, 0.5]

    def z(values):
        return [(each - statistics.mean(values)) / (statistics.stdev(values) + 1e-4) for each in values]

    first = z([a + b for a, b in zip(turn, outcome, strict=True)])
    found = advantages(list(zip(turn, outcome, strict=True)), estimator="grpo", episode_weight=0)
    assert found == near(zip(first, z(outcome), strict=True))


def test_going_on_to_earn_more_has_seven_eighths_of_its_true_gradient():
    """The policy stops with 0, or goes on and earns 1, each with chance 0.5. The true gradient is 0.25."""
    gradients = [
        statistics.mean(
            (went - 0.5) * turns[0]
            for went, turns in zip(
                group, advantages([[0, 1] if go else [0] for go in group], episode_weight=0), strict=True
            )
        )
        for group in itertools.product([0, 1], repeat=8)
    ]
    assert statistics.mean(gradients) == pytest.approx(0.25 * 7 / 8)


def test_returns_that_differ_only_by_rounding_are_flat():
    assert advantages([[0.1, 0.2], [0.3]], estimator="grpo") == [[0, 0], [0]]


def test_a_turns_reward_is_weighted_and_the_last_also_gets_the_other_scores():
    weights = {"a": 2, "b": -1, "outcome": 10, "absent": 5}
    by_turn = {"a": [1, None, 0.5], "b": [None, 3, 1]}
    assert turn_rewards(3, {"a": 1.5, "b": 4, "outcome": 1}, by_turn, weights) == [2, -3, 10]
    assert turn_rewards(0, {"outcome": 1}, {}, weights) == []


def test_states_are_compared_as_json_values():
    states = [{"x": 1, "y": 2}, {"y": 2, "x": 1}, "1", 1, True]
    keys = comparison_keys("state", 5, {"states": states})
    assert keys[0] == keys[1] and len(set(keys)) == 4


@pytest.mark.parametrize("compare", ["position", "state", "all"])
@pytest.mark.parametrize("estimator", ["grpo", "gdpo", "dr_grpo", "rloo"])
def test_seeded_groups_follow_the_formula(compare, estimator):
    for seed in range(25):
        rng = random.Random(seed)
        rewards = [[rng.uniform(-2, 2) for _ in range(rng.randint(1, 6))] for _ in range(rng.randint(1, 6))]
        states = [[rng.choice("abc") for _ in each] for each in rewards]
        masked = {at for at in range(len(rewards)) if rng.random() < 0.2}
        gamma, weight = rng.choice([0, 0.9, 1]), rng.uniform(0, 2)
        options = {
            "estimator": estimator,
            "compare": compare,
            "gamma": gamma,
            "weight": weight,
            "episode_weight": 0,
        }
        found = advantages(rewards, states, masked, **options)

        live = [(i, k) for i, each in enumerate(rewards) if i not in masked for k in range(len(each))]
        returns = {(i, k): sum(gamma**n * r for n, r in enumerate(rewards[i][k:])) for i, k in live}
        keys = {(i, k): {"position": k, "state": states[i][k], "all": 0}[compare] for i, k in live}
        expected = [[0.0] * len(each) for each in rewards]
        for i, k in live:
            peers = [returns[other] for other in live if keys[other] == keys[i, k]]
            if len(peers) > 1:
                divisor = statistics.stdev(peers) + 1e-4 if estimator in ("grpo", "gdpo") else 1
                expected[i][k] = weight * (returns[i, k] - statistics.mean(peers)) / divisor
        assert found == near(expected), seed
        assert sum(map(sum, found)) == pytest.approx(0, abs=1e-9)

        order = [at for at in rng.sample(range(len(rewards)), len(rewards)) if at not in masked]
        without_masked = advantages([rewards[at] for at in order], [states[at] for at in order], **options)
        assert without_masked == near(found[at] for at in order), seed


def test_without_weight_every_turn_has_its_rollouts_advantage():
    assert advantages([[1, 2], [0], [9]], masked={2}, weight=0, episode_weight=2) == [[3, 3], [-3], [0]]


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (turn_rubric() | {"reward": "step * 2"}, "would pay for what this expression"),
        (turn_rubric(step=BY_TURN | {"on_failure": {"timeout": "neutral"}}), "use mask or a number"),
        (turn_rubric(step={"type": "given", "reduce": "min"}), "needs `scope: turn`"),
        (turn_rubric(step={"type": "given", "scope": "group"}), "'rollout' or 'turn'"),
        (turn_rubric({"gamma": 1.5}), "less than or equal to 1"),
    ],
)
def test_a_rubric_that_has_no_meaning_by_turn_is_refused(spec, words):
    with pytest.raises(ValidationError, match=words):
        Rubric.model_validate(spec)


@pytest.mark.parametrize(
    ("extras", "words"),
    [
        (None, "needs `states` in `extra`"),
        ([{"states": "ab"}], "needs `states` in `extra`"),
        ([{"states": ["a", "b", "c"]}], "3 entries for 2 turns"),
        ([{"states": ["a", None]}], "null for turn 2"),
    ],
)
def test_a_group_without_a_state_for_each_turn_is_refused(extras, words):
    rubrics = {"default": Rubric.model_validate(turn_rubric({"compare": "state"}))}
    with pytest.raises(InputError, match=words):
        check_group(earning([1, 2], extras=extras), {}, rubrics)
