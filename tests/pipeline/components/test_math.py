# ruff: noqa: RUF001
"""The component: its strict modes, its references, and the reported cases."""

import pytest

from rewardline._pipeline.components.math import Math
from rewardline._pipeline.rollouts.types import Failure, Rollout
from tests.support.shared import shared_lines


def outcome(reference, completion, prompt="q", **keys):
    return Math.outcome(
        Math(**{"type": "math", **keys}), "m", Rollout(0, prompt, completion, reference=reference)
    )


PATTERN = {"pattern": r"(?m)^RESULT: (.*)$"}


@pytest.mark.parametrize(
    ("place", "completion", "score"),
    [
        ("box", r"So \boxed{\frac12}. The answer is 3.", 1),
        ("box", r"\boxed{1/2}, or as a decimal \boxed{0.5}", 1),
        ("box", r"I will use \boxed{}. \boxed{0.5}", 1),
        ("box", r"<think>\boxed{3}</think>\boxed{0.5}", 1),
        ("box", "The answer is 0.5.", 0),
        ("box", "<answer>0.5</answer>", 0),
        ("box", r"\boxed{3}, no wait, \boxed{0.5}", 0),
        ("box", r"\boxed{3}" + r" \boxed{0.5}" * 100, 0),
        ("box", r"\boxed{0.5} or rather \boxed{0.", 0),
        ("box", r"\boxed{3 \text{ or } 0.5}", 0),
        ("tag", "<answer> 0.5 </answer> Then 3.", 1),
        ("tag", r"<answer>$\boxed{\frac12}$</answer>", 1),
        ("tag", "<answer>The answer is 0.5 kg.</answer>", 1),
        ("tag", "<answer>0.5</answer> I used the <answer> tag.", 1),
        ("tag", "<answer>Of 3 and 4 we get 0.5</answer>", 0),
        ("tag", "<answer>3</answer> I mean <answer>0.5</answer>", 0),
        ("tag", "<answer>0.5", 0),
        ("tag", r"\boxed{0.5}", 0),
        (PATTERN, "RESULT: 1/2\nThat took 3 steps.", 1),
        (PATTERN, "RESULT: 3\nRESULT: 0.5", 0),
        (PATTERN, r"\boxed{0.5}", 0),
        ({"pattern": r"(A|Ans)=(?P<answer>\S+)"}, "Ans=0.5", 1),
        ({"pattern": r"\[(.+)\]|<(.+)>"}, "<0.5>", 1),
        ({"pattern": r"[\d.]*"}, "about 0.5", 1),
    ],
)
def test_a_strict_mode_guesses_nothing(place, completion, score):
    assert outcome("0.5", completion, answer=place).score == score


def test_a_strict_mode_reads_choices_and_takes_one_accepted_answer():
    assert outcome("B", r"\boxed{9} \boxed{B}", "(A) 4 (B) 9", answer="box").score == 1
    assert outcome("B", r"\boxed{4} \boxed{B}", "(A) 4 (B) 9", answer="box").score == 0
    assert outcome(["3", "5"], r"\boxed{3} \boxed{5}", answer="box").score == 0


@pytest.mark.parametrize(
    "reference",
    [
        ["7", "12"],
        [12],
        [1e-7, 12.0],
        ["1, 2", "So $\\boxed{12}$."],
        '["7", "\\\\frac{24}{2}"]',
        "['7', '\\frac{24}{2}']",
        "5 + 7 = 12\nA: 12",
        "Add 5 and 7.\n**Final answer:** 12 pens",
        "5加7，所以答案是12。",
        "Сложим 5 и 7.\nОтвет: 12",
        '{"answer": 12}',
    ],
)
def test_references(reference):
    scores = [outcome(reference, rf"\boxed{{{answer}}}").score for answer in ("12", "5", "7, 12")]
    assert scores == [1, 0, 0]


def test_a_ratio_or_an_interval_is_no_solution_and_no_list():
    assert outcome("A:B = 1:2", r"\boxed{A:B = 1:2}").score == 1
    assert outcome("[1, 2]", r"\boxed{1}").score == 0


@pytest.mark.parametrize(
    "reference", [None, [], ["12", ""], [["12"]], [None], True, {"a": 12}, "Final answer:"]
)
def test_an_unusable_reference_is_a_failure(reference):
    score = outcome(reference, r"\boxed{12}").score
    assert isinstance(score, Failure)
    assert score.kind == "invalid"


def test_a_score_names_the_version_of_the_rule():
    assert outcome("1", "2").fingerprint == "math@2"


def test_reported_cases():
    cases = [
        case for case in shared_lines("data/reported_cases.jsonl") if case["component"]["type"] == "math"
    ]
    scores = [outcome(case["reference"], case["completion"], case["prompt"]).score for case in cases]
    assert cases
    assert [case for case, score in zip(cases, scores, strict=True) if score != case["right"]] == []
