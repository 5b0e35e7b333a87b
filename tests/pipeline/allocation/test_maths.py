import itertools
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from ops.benchmarks import allocation_variance as simulation
from rewardline import InputError
from rewardline._pipeline.allocation.neighbours import from_neighbours
from rewardline._pipeline.allocation.rates import estimate
from rewardline.allocation import GaussianProcess, allocate
from tests.support.shared import shared_lines

F = {"rloo": lambda n: 1 / (n - 1), "dr_grpo": lambda n: (n - 1) / n**2}


def value(p, counts, objective):
    return sum(each * (1 - each) * F[objective](n) for each, n in zip(p, counts, strict=True))


def cases(kind):
    found = [
        each
        for each in json.loads(Path(__file__).with_name("allocation.json").read_text())["cases"]
        if each["kind"] == kind
    ]
    assert found
    return found


def test_the_reference_allocations():
    for case in cases("allocate"):
        p, objective = case["p"], case["objective"]
        counts = allocate(p, case["budget"], case["lower"], case["upper"], objective)
        assert counts == case["optimal"]["n"], case["id"]
        assert value(p, counts, objective) == pytest.approx(case["optimal"]["value"], abs=1e-9, rel=0)


def test_the_reference_predictions():
    for case in cases("predict"):
        process = GaussianProcess(
            case["embeddings"], case["length_scale"], case["prior_mean"], case["smoothing"]
        )
        for step, expected in zip(case["steps"], case["expected"], strict=True):
            process.observe(**step)
            assert process.predict() == pytest.approx(expected, abs=case["atol"], rel=0), case["id"]


@pytest.mark.parametrize(("objective", "lower"), [("rloo", 2), ("dr_grpo", 3)])
def test_no_allocation_is_better(objective, lower):
    random = np.random.default_rng(0)
    for _ in range(40):
        p, budget = random.choice([0, 1, *random.random(6)], 4), random.integers(4 * lower, 29)
        counts = allocate(p, budget, lower, 7, objective)
        feasible = [each for each in itertools.product(range(lower, 8), repeat=4) if sum(each) == budget]
        assert tuple(counts) in feasible
        assert value(p, counts, objective) <= min(value(p, each, objective) for each in feasible) + 1e-12


def test_ties_are_spread_evenly_and_edges_work():
    assert allocate([0, 1, 0], 14, 2, 10**12) == [5, 5, 4]
    assert allocate(np.float32([0.5, 0.5]), np.int64(8), 4.0, 4) == [4, 4]
    assert allocate([], 0, 2, 4) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0.5, 0.5], 3, 2, 4), "budget: should be from 4 to 8"),
        (([0.5, 0.5], 9, 2, 4), "budget: should be from 4 to 8"),
        (([0.5], 3.5, 2, 4), "budget: should be a whole number"),
        (([0.5], None, 2, 4), "budget: should be a finite number"),
        (([0.5], 3, 1, 4), "at least 2 for rloo"),
        (([0.5, 0.4], 8, 2, 6, "dr_grpo"), "at least 3 for dr_grpo"),
        (([0.5], 3, 4, 2), "upper: should be at least"),
        (([0.5], 3, 2, 4, "grpo"), "objective: should be rloo or dr_grpo"),
        (([1.1], 3, 2, 4), "from 0 to 1"),
        (([float("nan")], 3, 2, 4), "not a finite number"),
        (([[0.5]], 3, 2, 4), "p: should be a list of numbers"),
    ],
)
def test_bad_problems_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        allocate(*arguments)


def test_a_process_adds_repeats_and_passes_over_prompts_with_no_rollouts():
    split, whole = GaussianProcess([[0], [0.1], [9]]), GaussianProcess([[0], [0.1], [9]])
    split.observe([0, 0, 1], [3, 4, 0], [4, 4, 0])
    split.observe([], [], [])
    whole.observe([0], [7], [8])
    own, near, far = split.predict()
    assert split.predict() == pytest.approx(whole.predict())
    assert (own, far) == pytest.approx((0.8, 0.5)) and 0.75 < near < 0.8


@pytest.mark.parametrize(
    "step", [([2], [1], [2]), ([-1], [1], [2]), ([0.5], [1], [2]), ([0], [3], [2]), ([0], [], [2])]
)
def test_a_bad_step_changes_nothing(step):
    process = GaussianProcess([[0], [1]])
    with pytest.raises(InputError):
        process.observe(*step)
    assert list(process.predict()) == [0.5, 0.5]


@pytest.mark.parametrize(
    "arguments", [([[0], [1, 2]],), ([0, 1],), ([[0]], 0), ([[0]], 1, np.inf), ([[0]], 1, 0, -1)]
)
def test_bad_settings_of_a_process_are_refused(arguments):
    with pytest.raises(InputError):
        GaussianProcess(*arguments)


def test_a_process_never_holds_the_full_kernel():
    process = GaussianProcess(np.random.default_rng(0).normal(size=(17_000, 4)))
    tracemalloc.start()
    process.observe(range(128), [1] * 128, [4] * 128)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 17_000**2 * 8 / 50


def test_recent_results_count_more():
    (rising, _), (falling, _), (unseen, _) = estimate([[(8, 8), (0, 8)], [(0, 8), (8, 8)], []])
    assert rising > unseen > falling


def test_older_results_follow_the_common_trend():
    level = estimate([[(4, 8)], *[[(4, 8), (4, 8)]] * 99])
    rising = estimate([[(4, 8)], *[[(4, 8), (2, 8)]] * 99])
    assert level[0, 0] == pytest.approx(0.5) and rising[0, 0] > 0.6


def test_huge_groups_stay_finite():
    found = estimate([[(10_000, 10_000)], [(0, 10_000)], [(5_000, 10_000)]])
    assert found[:, 0] == pytest.approx([1, 0, 0.5], abs=0.01)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_neighbours_help_at_any_scale_and_only_where_they_know_something(scale):
    random = np.random.default_rng(0)
    sides = np.arange(220) % 2
    points = scale * (random.normal(size=(220, 8)) + 4 * sides[:, None])

    def variances(rates):
        known = estimate([[(random.binomial(8, rate), 8)] for rate in rates])
        return from_neighbours(points[200:], points[:200], known)[:, 1]

    told = variances(np.where(sides[:200], 0.5, 0.02))
    assert told[1::2].min() > 2 * told[::2].max()
    untold = variances(random.choice([0.5, 0.02], 200))
    assert untold.std() < told.std() / 4


@pytest.mark.parametrize("world", [simulation.as_labelled, simulation.learning, simulation.all_alike])
def test_in_simulation_the_default_is_never_worse_than_uniform_and_gains_half(world):
    labels = np.array([each["labels"] for each in shared_lines("data/groups/gsm8k.jsonl")], dtype=float)
    ours, best = (
        simulation.simulate(allocator("rloo"), world, labels, "rloo", seed=0)
        for allocator in (simulation.Ours, simulation.Oracle)
    )
    assert ours.max() <= 1 + 1e-9
    assert 1 - ours[1:].mean() >= (1 - best[1:].mean()) / 2 - 1e-9
