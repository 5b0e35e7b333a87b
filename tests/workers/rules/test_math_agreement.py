"""Agreement with the labels that public sources recorded for real model output."""

from functools import cache

import pytest

from tests.support.shared import shared_lines
from workers.rules.math import grade

LEAST_AGREEMENT = {
    "gsm8k": 1,
    "math": 1,
    "math_vision": 275 / 280,
    "math_vision_choice": 0.9,
    "hardverify": 266 / 332,
}


@cache
def verdicts_and_labels(name):
    return [
        (grade(group["reference"], completion, group["prompt"]).correct, label)
        for group in shared_lines(f"data/groups/{name}.jsonl")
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
