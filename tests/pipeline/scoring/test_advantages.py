import itertools
import json
import math
import random
import statistics
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from rewardline._pipeline.config.advantage import AdvantageOptions
from rewardline._pipeline.scoring.advantages import group_advantages, scale_batch

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

ESTIMATORS = ("grpo", "dr_grpo", "rloo", "gdpo")
CONVENTIONS = ("trl", "verl", "nemo")
WEIGHTS = {"correct": 1.0, "quality": 0.3, "cost": -0.5}
ALL_OPTIONS = [
    AdvantageOptions(estimator=estimator, convention=convention, leave_one_out=loo, batch_norm=True)
    for estimator, convention, loo in itertools.product(ESTIMATORS, CONVENTIONS, (False, True))
    if not loo or (convention == "nemo" and estimator in ("grpo", "gdpo"))
]
LEAVE_ONE_OUT = AdvantageOptions(convention="nemo", leave_one_out=True)


def for_options(keep=lambda options: True):
    return pytest.mark.parametrize(
        "options",
        [options for options in ALL_OPTIONS if keep(options)],
        ids=lambda options: f"{options.convention}-{options.estimator}{'-loo' * options.leave_one_out}",
    )


def total(rollout, weights):
    terms = [weights[name] * score for name, score in rollout.items() if score is not None]
    return sum(terms) if terms else None


def compare(options, group, weights=WEIGHTS):
    scores = {name: [rollout.get(name) for rollout in group] for name in weights}
    return group_advantages(options, [total(rollout, weights) for rollout in group], scores, weights)


def scalar(options, rewards):
    return group_advantages(options, rewards, {"only": rewards}, {"only": 1}).scalar


def batch(options, groups, weights=WEIGHTS, lengths=None):
    """Both steps, flattened, with 0 for the masked rollouts."""
    rewards = [total(rollout, weights) for group in groups for rollout in group]
    advantages = [value for group in groups for value in compare(options, group, weights).scalar]
    lengths = [length for group in lengths for length in group] if lengths else [None] * len(rewards)
    valid = [index for index, reward in enumerate(rewards) if reward is not None]
    scaled = scale_batch(options, *([column[i] for i in valid] for column in (advantages, rewards, lengths)))
    for index, value in zip(valid, scaled, strict=True):
        advantages[index] = value
    return advantages


def random_groups(count=40):
    rng = random.Random(7)
    for _ in range(count):
        yield [
            {
                "correct": rng.randrange(2),
                "quality": rng.random() if rng.random() < 0.7 else None,
                "cost": rng.gauss(0, 3),
            }
            for _ in range(rng.randint(2, 12))
        ]


def random_rewards():
    return [[rollout["cost"] for rollout in group] for group in random_groups()]


def assert_clean(values):
    for value in values:
        assert type(value) is float
        assert math.isfinite(value)
        assert repr(value) != "-0.0"


def test_every_reference_vector():
    cases = json.loads(Path(__file__).with_name("advantages.json").read_text())["cases"]
    assert cases
    for case in cases:
        options = AdvantageOptions(**case["advantage"])
        tolerance = {"abs": case["atol"], "rel": 0}
        expected = [value for group in case["expected"] for value in group]
        actual = batch(options, case["groups"], case["weights"], case.get("lengths"))
        assert actual == approx(expected, **tolerance), case["id"]
        if "expected_components" not in case:
            continue
        for index, group in enumerate(case["groups"]):
            for name, values in compare(options, group, case["weights"]).components.items():
                assert values == approx(case["expected_components"][name][index], **tolerance), case["id"]


class TestGroupStep:
    @for_options(lambda options: not options.leave_one_out)
    def test_advantages_sum_to_zero(self, options):
        for group in random_groups():
            result = compare(options, group)
            for values in (result.scalar, *result.components.values()):
                assert sum(values) == approx(0, abs=1e-12)

    @for_options()
    def test_a_shift_changes_nothing(self, options):
        for rewards in random_rewards():
            assert scalar(options, [reward + 1000 for reward in rewards]) == approx(scalar(options, rewards))

    @for_options(lambda options: options.estimator in ("dr_grpo", "rloo"))
    def test_unscaled_estimators_are_linear(self, options):
        for rewards in random_rewards():
            expected = [-7 * value for value in scalar(options, rewards)]
            assert scalar(options, [-7 * reward for reward in rewards]) == approx(expected)

    @for_options(lambda options: options.estimator in ("grpo", "gdpo"))
    def test_scaled_estimators_ignore_the_unit_once_epsilon_is_negligible(self, options):
        for rewards in (rewards for rewards in random_rewards() if len(rewards) > 2):
            large, larger = ([reward * unit for reward in rewards] for unit in (1e9, 1e60))
            assert scalar(options, large) == approx(scalar(options, larger))

    @for_options()
    def test_advantages_follow_their_rollouts_through_a_shuffle(self, options):
        rng = random.Random(1)
        for group in random_groups():
            order = rng.sample(range(len(group)), len(group))
            before = compare(options, group).scalar
            after = compare(options, [group[index] for index in order]).scalar
            assert after == approx([before[index] for index in order])

    @for_options()
    def test_a_masked_rollout_changes_nothing_even_if_it_has_scores(self, options):
        for group in random_groups():
            rewards = [None, *(total(rollout, WEIGHTS) for rollout in group)]
            scores = {name: [99.0, *(rollout[name] for rollout in group)] for name in WEIGHTS}
            masked, plain = group_advantages(options, rewards, scores, WEIGHTS), compare(options, group)
            assert masked.scalar == [0, *plain.scalar]
            assert masked.components == {name: [0, *values] for name, values in plain.components.items()}

    @for_options()
    def test_a_score_that_does_not_apply_is_left_out_of_its_component(self, options):
        group = [{"correct": 1, "quality": 0.9}, {"correct": 0}, {"correct": 1, "quality": 0.2}]
        first, last = scalar(options, [0.9, 0.2])
        assert compare(options, group).components["quality"] == [first, 0, last]

    @for_options()
    @pytest.mark.parametrize(
        "rewards",
        [[], [None], [None, None], [3.0, None], [0.1 + 0.2, 0.3], [0, 1e-13], [-1e9, -1e9 + 1e-4]],
        ids=str,
    )
    def test_flat_groups_are_exactly_zero(self, options, rewards):
        assert scalar(options, rewards) == [0] * len(rewards)

    @for_options()
    def test_a_tiny_real_difference_is_not_flat(self, options):
        low, high = scalar(options, [0, 1e-11])
        assert low < 0 < high

    @for_options()
    def test_only_verl_rewards_a_group_of_one(self, options):
        kept = 3 / (1 + 1e-6) if options.estimator in ("grpo", "gdpo") else 3
        assert scalar(options, [3]) == [kept if options.convention == "verl" else 0]

    @pytest.mark.parametrize(("convention", "epsilon"), [("trl", 1e-4), ("verl", 1e-6), ("nemo", 1e-6)])
    def test_grpo_divides_by_the_sample_deviation(self, convention, epsilon):
        for rewards in random_rewards():
            mean, deviation = statistics.mean(rewards), statistics.stdev(rewards)
            expected = [(reward - mean) / (deviation + epsilon) for reward in rewards]
            assert scalar(AdvantageOptions(convention=convention), rewards) == approx(expected, rel=1e-10)

    def test_rloo_subtracts_the_mean_of_the_others(self):
        for rewards in random_rewards():
            expected = [r - statistics.mean(rewards[:i] + rewards[i + 1 :]) for i, r in enumerate(rewards)]
            assert scalar(AdvantageOptions(estimator="rloo"), rewards) == approx(expected)

    def test_leave_one_out_matches_exact_arithmetic_even_beside_an_outlier(self):
        for rewards, outlier in itertools.product(random_rewards(), (0.5, 1e9, -1e90)):
            rewards = [*rewards, outlier]
            expected = []
            for index, reward in enumerate(rewards):
                others = rewards[:index] + rewards[index + 1 :]
                expected.append((reward - statistics.mean(others)) / (statistics.stdev(others) + 1e-6))
            assert scalar(LEAVE_ONE_OUT, rewards) == approx(expected, rel=1e-9)

    def test_leave_one_out_does_not_scale_a_pair(self):
        assert scalar(LEAVE_ONE_OUT, [5, 2]) == [3, -3]

    @for_options(lambda options: options.estimator == "gdpo")
    def test_gdpo_is_the_weighted_sum_of_its_components(self, options):
        for group in random_groups():
            result = compare(options, group)
            expected = sum(np.multiply(result.components[name], WEIGHTS[name]) for name in WEIGHTS)
            assert result.scalar == approx(expected)

    def test_other_estimators_compare_the_given_rewards_not_the_scores(self):
        options = AdvantageOptions(estimator="dr_grpo")
        result = group_advantages(options, [0.9, 0.6, None, 0.3], {"a": [1, 1, 1, 1]}, {"a": 1})
        assert result.scalar == approx([0.3, 0, 0, -0.3])

    def test_a_column_of_the_wrong_size_is_an_error(self):
        with pytest.raises(ValueError, match="shape"):
            group_advantages(AdvantageOptions(), [1, 2], {"a": [1]}, {"a": 1})


class TestBatchStep:
    @for_options()
    @pytest.mark.parametrize("advantages", [[], [2.0], [0.0, -0.0, 1e-17], [0.7] * 9], ids=str)
    def test_a_flat_batch_is_exactly_zero(self, options, advantages):
        count = len(advantages)
        assert scale_batch(options, advantages, list(range(count)), [5] * count) == [0] * count

    def test_without_batch_norm_nothing_is_scaled(self):
        options = AdvantageOptions(convention="verl")
        assert scale_batch(options, [3.0, 3.0], [1, 2], [None, None]) == [3, 3]

    @for_options(lambda options: options.scales_by_token)
    def test_whitening_by_token_standardises_the_tokens(self, options):
        rng = random.Random(2)
        for advantages in random_rewards():
            lengths = [rng.randint(1, 50) for _ in advantages]
            tokens = np.repeat(scale_batch(options, advantages, advantages, lengths), lengths)
            assert tokens.mean() == approx(0, abs=1e-12)
            assert tokens.std(ddof=int(options.convention == "verl")) == approx(1, rel=1e-5)

    @pytest.mark.parametrize(("convention", "divisor"), [("verl", math.sqrt(1.02e-8)), ("nemo", 1e-4)])
    def test_whitening_by_token_does_not_blow_up_a_tiny_spread(self, convention, divisor):
        options = AdvantageOptions(estimator="dr_grpo", convention=convention, batch_norm=True)
        assert scale_batch(options, [1e-5, -1e-5], [0, 0], [1, 1])[0] == approx(1e-5 / divisor)

    @for_options(lambda options: options.scales_by_token)
    def test_an_empty_completion_counts_as_one_token(self, options):
        assert scale_batch(options, [1, -1], [2, 0], [0, 0]) == scale_batch(options, [1, -1], [2, 0], [1, 1])

    @for_options(lambda options: options.scales_by_token)
    def test_a_missing_length_is_an_error_where_lengths_count(self, options):
        with pytest.raises(ValueError, match="length"):
            scale_batch(options, [1, -1], [2, 0], [4, None])

    @for_options(lambda options: not options.scales_by_token and not options.leave_one_out)
    def test_a_flat_group_stays_zero_where_no_mean_is_subtracted(self, options):
        assert batch(options, [*random_groups(), [{"quality": 0.7}] * 3])[-3:] == [0, 0, 0]

    def test_leave_one_out_is_centred_across_the_batch(self):
        options = AdvantageOptions(estimator="gdpo", convention="nemo", leave_one_out=True)
        scaled = batch(options, list(random_groups()))
        assert statistics.mean(scaled) == approx(0, abs=1e-12)
        assert statistics.stdev(scaled) == approx(1)

    def test_trl_scales_dr_grpo_by_the_deviation_of_the_rewards(self):
        options = AdvantageOptions(estimator="dr_grpo", batch_norm=True)
        rewards = [0, 2, 100, 102]
        size = 1 / (statistics.stdev(rewards) + 1e-4)
        assert scale_batch(options, [-1, 1, -1, 1], rewards, [None] * 4) == approx([-size, size] * 2)

    @pytest.mark.parametrize(
        ("convention", "expected"),
        [
            ("trl", [1.581, 0, -1.581, 0, 0, 0]),
            ("nemo", [1.581, 0, -1.581, 0, 0, 0]),
            ("verl", [3.048, 1.132, -0.784, 1.132, 1.132, 1.132]),
        ],
    )
    def test_the_conventions_disagree_on_gdpo(self, convention, expected):
        groups = [[{"a": 1, "b": 1}, {"a": 0, "b": 1}, {"a": 0, "b": 0}], [{"a": 1, "b": 1}] * 3]
        options = AdvantageOptions(estimator="gdpo", convention=convention)
        scaled = batch(options, groups, {"a": 1, "b": 1}, [[10, 100, 400], [50] * 3])
        assert scaled == approx(expected, abs=1e-3)

    def test_lists_of_different_sizes_are_an_error(self):
        with pytest.raises(ValueError, match="each rollout"):
            scale_batch(AdvantageOptions(), [1, -1], [1], [1, 1])


class TestRounding:
    @for_options()
    @pytest.mark.parametrize(("count", "reward"), [(14, 1234.56), (16, 2000.1), (8, 0.7), (16, 999.9)])
    def test_equal_rewards_that_float32_tells_apart(self, options, count, reward):
        assert scalar(options, [reward] * count) == [0] * count

    def test_flat_groups_are_not_whitened_into_a_signal(self):
        groups = [[{"correct": 1, "quality": quality}] * 8 for quality in (0.1, 0.3, 0.7, 0.9)]
        options = AdvantageOptions(estimator="gdpo", convention="verl")
        assert batch(options, groups, lengths=[range(10, 18)] * 4) == [0] * 32

    def test_leave_one_out_does_not_divide_by_the_noise_of_equal_others(self):
        assert scalar(LEAVE_ONE_OUT, [1] + [0.15] * 7)[0] == approx(0.85)

    def test_a_large_offset_costs_no_precision(self):
        rewards = [1e11, 1e11, 1e11 + 1]
        expected = [-1 / 3, -1 / 3, 2 / 3]
        assert scalar(AdvantageOptions(estimator="dr_grpo"), rewards) == approx(expected, rel=1e-14)

    @for_options()
    def test_extreme_inputs_give_finite_floats_and_no_negative_zero(self, options):
        rng = random.Random(3)
        extremes = [0, -0.0, 5e-324, -5e-324, 1e-11, 1, -1, 1e100, -1e100]
        for _ in range(200):
            weights = {name: rng.choice(extremes) for name in "ab"}
            groups = [
                [{name: rng.choice([*extremes, None]) for name in "ab"} for _ in range(rng.randint(1, 5))]
                for _ in range(3)
            ]
            for group in groups:
                result = compare(options, group, weights)
                assert_clean(itertools.chain(result.scalar, *result.components.values()))
            lengths = [[rng.choice([0, 1, 10**9, 10**100]) for _ in group] for group in groups]
            assert_clean(batch(options, groups, weights, lengths))
