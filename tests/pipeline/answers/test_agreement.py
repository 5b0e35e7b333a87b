"""Agreement with the labels that public sources recorded for real model output."""

from functools import cache

import pytest

from ops.benchmarks.math_agreement import DOUBTFUL
from rewardline._pipeline.answers import grade
from tests.support.shared import shared_lines

LEAST_AGREEMENT = {
    "gsm8k": 1,
    "math": 1,
    "math_vision": 278 / 280,
    "math_vision_choice": 146 / 160,
    "hardverify": 290 / 332,
}


@cache
def verdicts_and_labels(name):
    return [
        (grade(group["reference"], completion, group["prompt"]).correct, label)
        for group in shared_lines(f"data/groups/{name}.jsonl")
        if group["id"] not in DOUBTFUL
        for completion, label in zip(group["completions"], group["labels"], strict=True)
    ]


@pytest.mark.parametrize("name", LEAST_AGREEMENT)
def test_agrees_with_the_labels(name):
    pairs = verdicts_and_labels(name)
    assert sum(verdict == label for verdict, label in pairs) / len(pairs) >= LEAST_AGREEMENT[name]


def test_accepts_at_most_one_wrong_answer_in_a_hundred():
    on_wrong = [
        verdict for name in LEAST_AGREEMENT for verdict, label in verdicts_and_labels(name) if not label
    ]
    assert sum(on_wrong) <= 0.01 * len(on_wrong)


def test_the_doubtful_rows_are_right_answers():
    (group,) = [group for group in shared_lines("data/groups/math.jsonl") if group["id"] in DOUBTFUL]
    assert not any(group["labels"])
    assert all(grade(group["reference"], completion).correct for completion in group["completions"])


def test_reads_the_stated_choice():
    agrees = [
        grade(group["reference"], completion, group["prompt"]).correct == label
        for group in shared_lines("data/verifiers/choice.jsonl")
        for completion, label, stated in zip(
            group["completions"], group["labels"], group["stated"], strict=True
        )
        if stated
    ]
    assert sum(agrees) / len(agrees) >= 0.99
