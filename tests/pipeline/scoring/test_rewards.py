import pytest

from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.types import Failure, Rollout
from rewardline._pipeline.scoring.rewards import rewards_of

TIMEOUT, OUTAGE, CANCELLED = (Failure(kind, "") for kind in ("timeout", "unavailable", "cancelled"))


def rewards(a, b, on_failure="mask", **rubric):
    components = {"a": {"type": "given", "on_failure": on_failure}, "b": {"type": "given", "weight": 10}}
    scores = [{"a": first, "b": second} for first, second in zip(a, b, strict=True)]
    found = rewards_of(Rubric(components=components, **rubric), scores, [Rollout(0, "p", "abc")] * len(a), 0)
    return found.totals, found.status


@pytest.mark.parametrize(
    ("on_failure", "totals"),
    [
        ("mask", [1, 3, None, None, None]),
        (-2, [1, 3, -2, -2, None]),
        ("neutral", [1, 3, 2, 2, None]),
        ({"timeout": -1}, [1, 3, -1, None, None]),
        ({"timeout": -1, "default": "neutral"}, [1, 3, -1, 1, None]),
    ],
)
def test_a_failure_becomes_a_number_only_where_the_rubric_says(on_failure, totals):
    assert rewards([1.0, 3.0, TIMEOUT, OUTAGE, CANCELLED], [0.0] * 5, on_failure) == (totals, "partial")


def test_neutral_leaves_masked_rollouts_out_of_its_mean_and_masks_without_one():
    assert rewards([1.0, 9.0, TIMEOUT], [0.0, OUTAGE, 0.0], "neutral") == ([1, None, 1], "partial")
    assert rewards([9.0, TIMEOUT], [OUTAGE, 0.0], "neutral") == ([None, None], "failed")


def test_a_rollout_to_which_nothing_applies_is_masked_but_has_not_failed():
    assert rewards([None, None], [None, 1.0]) == ([None, 10], "done")


def test_in_an_expression_what_does_not_apply_is_zero():
    expression = "max(a, 1) + b + (completion | length)"
    assert rewards([2.0, None], [None, 1.0], reward=expression) == ([5, 5], "done")


@pytest.mark.parametrize("expression", ["completion", "metadata.absent", "a * 1e308 * 10", "none"])
def test_an_expression_without_a_finite_value_masks(expression):
    assert rewards([1.0], [1.0], reward=expression) == ([None], "failed")
