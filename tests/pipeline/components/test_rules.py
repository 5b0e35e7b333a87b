import pytest

from rewardline._pipeline.components.format import Format
from rewardline._pipeline.components.given import Given
from rewardline._pipeline.components.length import Length
from rewardline._pipeline.components.math import Math
from rewardline._pipeline.rollouts.types import Rollout


@pytest.mark.parametrize(
    ("prompt", "completion", "score"),
    [
        ("q", "<think>a\nb</think>\n<answer>5</answer>", 1),
        ("q", "<think>a</think><answer>5</answer><answer>8</answer>", 0),
        ("q", "<answer>5</answer><think>a</think>", 0),
        ("q", "<think>a<answer>5</answer></think>", 0),
        ("q", "<think>a</think>so<answer>5</answer>", 0),
        ("q", "<think>a</think><answer>5</answer> or 8", 0),
        ("q", "a</think><answer>5</answer>", 0),
        ("q <think>", "a</think><answer>5</answer>", 1),
    ],
)
def test_tags_come_once_each_in_order_with_nothing_else(prompt, completion, score):
    rule = Format(type="format", tags=["think", "answer"])
    assert Format.outcome(rule, "f", Rollout(0, prompt, completion)).score == score


def test_a_pattern_is_searched_for_in_the_view():
    rollout = Rollout(0, "q", "<think>A: 1</think>none")
    scores = [
        Format.outcome(Format(type="format", pattern=r"A: \d", view=view), "f", rollout).score
        for view in ("full", "answer")
    ]
    assert scores == [1, 0]


@pytest.mark.parametrize(
    ("buffer", "length", "score"),
    [(20, 80, 0), (20, 85, -0.25), (20, 100, -1), (20, 999, -1), (0, 100, 0), (0, 101, -1)],
)
def test_length_falls_over_its_buffer(buffer, length, score):
    for unit, rollout in [
        ("tokens", Rollout(0, "q", "", length=length)),
        ("characters", Rollout(0, "q", "é" * length)),
    ]:
        assert (
            Length.outcome(Length(type="length", limit=100, buffer=buffer, unit=unit), "l", rollout).score
            == score
        )


def test_given_tells_null_from_absent():
    rollout = Rollout(0, "q", "c", given={"a": None, "b.x": 2.0})
    assert Given.outcome(Given(type="given"), "a", rollout).score is None
    assert Given.outcome(Given(type="given"), "c", rollout).score.kind == "invalid"
    assert Given.outcome(Given(type="given", outputs={"x": 1, "y": 1}), "b", rollout).score == {
        "x": 2,
        "y": None,
    }


def test_math_does_not_count_an_answer_in_unfinished_reasoning():
    outcomes = [
        Math.outcome(Math(type="math"), "m", Rollout(0, "q", completion, reference="21"))
        for completion in (r"<think>Maybe \boxed{21}. No, that is wrong", r"<think>20?</think>\boxed{21}")
    ]
    assert [(outcome.score, outcome.detail) for outcome in outcomes] == [(0, None), (1, "21")]
