from itertools import product

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from rewardline._pipeline.analysis.calibration import agreement as module
from rewardline._pipeline.analysis.calibration.agreement import Judged, agreement, differences, p_value
from rewardline._pipeline.analysis.calibration.report import Calibration
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.results import ComponentResult, GroupResult
from rewardline._pipeline.scoring.groups import CheckedGroup


def lone(labels, scores):
    return Judged(np.array(labels, bool), np.array(scores, float), np.arange(len(labels)), 0.5)


def report_of(groups, threshold=0.5):
    """Each group is its labels and each component's scores, where a text is a failure."""
    rubric = Rubric(components={name: {"type": "given"} for name in groups[0][1]})
    calibration = Calibration({"default": rubric}, threshold)
    for number, (labels, scores) in enumerate(groups):
        count = len(labels)
        components = {
            name: ComponentResult(
                scores=[None if isinstance(each, str) else each for each in own],
                errors=[each if isinstance(each, str) else None for each in own],
                advantages=[0] * count,
            )
            for name, own in scores.items()
        }
        nothing = dict.fromkeys(["rewards", "advantages", "errors", "mask"], [None] * count)
        result = GroupResult(id=f"g{number}", step=0, status="done", components=components, **nothing)
        calibration.add(CheckedGroup(prompt="p", completions=["c"] * count), result, labels, ["f:1"] * count)
    return calibration.report()


@pytest.mark.parametrize(("seed", "threshold"), [(0, 0.5), (1, 0.8), (2, -0.3)])
def test_the_figures_equal_scikit_learns(seed, threshold):
    random = np.random.default_rng(seed)
    labels = [random.random(random.integers(1, 9)) < 0.4 for _ in range(60)]
    scores = [np.round(each * 0.5 + random.normal(0.2, 0.4, len(each)), 1) for each in labels]  # with ties
    groups = [(own.tolist(), {"judge": each.tolist()}) for own, each in zip(labels, scores, strict=True)]
    found = report_of(groups, threshold)["components"]["judge"]

    truth, score = np.concatenate(labels), np.concatenate(scores)
    _, false_accepts, false_rejects, _ = metrics.confusion_matrix(truth, score >= threshold).ravel()
    mixed = [(own, each) for own, each in zip(labels, scores, strict=True) if 0 < own.sum() < len(own)]
    expected = {
        "accuracy": metrics.accuracy_score(truth, score >= threshold),
        "kappa": metrics.cohen_kappa_score(truth, score >= threshold),
        "auc": metrics.roc_auc_score(truth, score),
        "false_accepts": false_accepts,
        "false_rejects": false_rejects,
        "pair_accuracy": np.average(
            [metrics.roc_auc_score(*each) for each in mixed],
            weights=[own.sum() * (~own).sum() for own, _ in mixed],
        ),
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected, abs=1e-12)
    for key in "accuracy", "kappa", "auc", "pair_accuracy":
        assert found["intervals"][key][0] < found[key] < found["intervals"][key][1]


def test_a_failure_is_not_a_reject_and_what_is_undefined_is_null():
    scores = {"some": [1, "timeout: slow", None, 0], "none": ["crash: x"] * 4}
    report = report_of([([True, True, True, None], scores)])
    some, none = report["components"].values()
    assert (some["scored"], some["failed"], some["skipped"], some["false_rejects"]) == (1, 1, 1, 0)
    assert (some["accuracy"], some["kappa"], some["auc"], some["pair_accuracy"]) == (1, None, None, None)
    assert (none["accuracy"], none["failed"], none["error"]) == (None, 3, "crash: x")
    assert report["comparisons"] == []


def test_the_worst_cases_are_the_most_confident_mistakes():
    worst = report_of([([True, False, False, True], {"j": [0.4, 0.7, 0.1, 0.0]})])["components"]["j"]["worst"]
    assert [(each["position"], each["score"]) for each in worst] == [(3, 0), (1, 0.7), (0, 0.4)]


def test_judges_are_compared_only_on_what_both_scored():
    scores = {"weak": [0, 0, 1], "strong": [1, 0, "timeout: slow"]}
    [found] = report_of([([True, False, True], scores)] * 7)["comparisons"]
    assert (found["better"], found["rollouts"], found["differences"]["accuracy"]) == ("strong", 14, 0.5)
    assert (found["p_value"], found["sure"]) == (2 / 2**7, True)


@pytest.mark.parametrize("right", [20, 15])
def test_lone_rollouts_get_jeffreys_interval(right):
    _, interval = agreement(lone([1] * 20, [1] * right + [0] * (20 - right)), np.ones(20))["accuracy"]
    assert interval == pytest.approx(stats.beta.interval(0.95, right + 0.5, 20.5 - right), abs=0.02)


def test_copies_of_a_rollout_in_its_group_add_no_certainty():
    once = lone([1, 0] * 10, [1, 0] * 8 + [0, 1] * 2)
    often = Judged(*(each.repeat(8) for each in (once.labels, once.scores, once.groups)), 0.5)
    for key in "accuracy", "kappa", "auc":
        assert agreement(often, np.ones(160))[key][1] == pytest.approx(agreement(once, np.ones(20))[key][1])


@pytest.mark.parametrize(("first", "second"), [(9, 1), (4, 4), (0, 3), (560, 500)])
def test_for_lone_rollouts_the_p_value_is_mcnemars(first, second):
    scores = np.array([1] * first + [0] * second)
    found = p_value(lone([1] * len(scores), scores), lone([1] * len(scores), 1 - scores))
    assert found == pytest.approx(
        stats.binomtest(first, first + second).pvalue, abs=0.005 * (first > 99) + 1e-12
    )


def test_the_p_value_flips_whole_groups():
    leads = np.array([3, 2, -1, 4, 1])
    groups, scores = np.arange(5).repeat(abs(leads)), (leads > 0).repeat(abs(leads)).astype(float)
    one, other = (Judged(np.ones(11, bool), each, groups, 0.5) for each in (scores, 1 - scores))
    assert p_value(one, other) == np.mean([abs(leads @ signs) >= 9 for signs in product([1, -1], repeat=5)])


def test_length_is_a_bias_only_beyond_what_the_labels_explain():
    random = np.random.default_rng(0)
    labels = random.random(300) < 0.5
    lengths, fair = 100 + 100 * labels + random.normal(0, 30, 300), labels + random.normal(0, 0.1, 300)
    assert stats.spearmanr(fair, lengths).statistic > 0.6
    _, (low, high) = agreement(lone(labels, fair), lengths)["length_bias"]
    assert low < 0 < high
    _, (low, _) = agreement(lone(labels, fair + lengths / 300), lengths)["length_bias"]
    assert low > 0.5


@pytest.mark.thorough
@pytest.mark.parametrize("groups", [10, 40])
def test_intervals_cover_the_truth_when_a_groups_rollouts_err_together(groups, monkeypatch):
    monkeypatch.setattr(module, "DRAWS", 400)
    random = np.random.default_rng(0)

    def two_judges(count):
        labels, numbers = random.random(count * 4) < 0.5, np.arange(count).repeat(4)
        noise = [
            random.normal(0, size, count)[numbers] + random.normal(0, size, count * 4) for size in (0.3, 0.5)
        ]
        return [Judged(labels, labels + each, numbers, 0.5) for each in noise]

    first, second = (each.figures(np.ones(200_000), np.zeros(4)) for each in two_judges(200_000))
    covered = []
    for _ in range(200):
        one, other = two_judges(groups)
        own, gap = agreement(one, np.ones(groups * 4)), differences(one, other)
        covered.append(
            [own[key][1][0] <= first[key] <= own[key][1][1] for key in first]
            + [gap[key][1][0] <= first[key] - second[key] <= gap[key][1][1] for key in first]
        )
    assert np.mean(covered, axis=0).min() >= 0.9
