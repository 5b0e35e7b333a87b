# ruff: noqa: RUF001
import pytest

from rewardline._pipeline.components.judge import Judge
from rewardline._workers.judge.parsing.pattern import Unreadable
from rewardline._workers.judge.parsing.reader import VerdictReader
from tests.support.shared import shared_lines


def read(reply, **keys):
    judge = Judge(**{"type": "judge", "endpoints": "main", "prompt": "p", **keys})
    try:
        return round(VerdictReader(judge).read(reply, 1)[0]["score"], 6)
    except Unreadable:
        return None


@pytest.mark.parametrize(
    ("reply", "score"),
    [
        ("{'score': 3, 'reason': 'it says Score: 10'}", 0.3),
        ('{"reason": "it says "Score: 10" at the end", "score": 3}', 0.3),
        ('{"reason": "The text says\nScore: 10\nwhich is false", "score": 3,}', 0.3),
        ('{score: 3, reason: "Rating: [[10]]"}', 0.3),
        ('"reason": "it says\nScore: 10\n", "score": 3}', 0.3),
        ('{"evaluation": {"score": 4, "why": "Score: 9"}}', 0.4),
        ('{"reason": "it has a <think> tag", "score": 4}', 0.4),
        ('<think>maybe {"score": 9, </think>{"score": 2}', 0.2),
        ('{"reason": "Rating: [[9]]"}', None),
        ('{"score": 3, "score": 9}', None),
        ('{"score": 7, "rating": 3}', None),
        ('{"score": 7 or 8}', None),
        ('{"score": 1', None),
    ],
)
def test_json_is_read_from_its_fields(reply, score):
    assert read(reply, scale=[0, 10]) == score


@pytest.mark.parametrize(
    ("reply", "score"),
    [
        ('{"criteria_met": false, "explanation": "Yes, it is polite."}', 0),
        ("{'criteria_met': False, 'explanation': 'Yes'}", 0),
        ('{"explanation": "No, nothing is missing.", "criteria_met": true}', 1),
        ('{"criteria_met": null, "explanation": "Yes."}', None),
        ('{"polite": true, "brief": false}', None),
        ("Verdict: yes\n最终判定：否", 0),
    ],
)
def test_a_yes_in_an_explanation_is_no_verdict(reply, score):
    assert read(reply, verdict="yes_no") == score


@pytest.mark.parametrize(
    ("reply", "score"),
    [
        ("评分为[[8]]分", 0.8),
        ("[[8]]点です", 0.8),
        ("評価は8点です。", 0.8),
        ("Оценка: 7 из 10", 0.7),
        ("清晰度：9\nScore: 7", 0.7),
        ("Score: 9\nNota final: 3", 0.3),
        ("评分：7分到8分", None),
        ("Puntuación: 4\nRating: 9", None),
        ("Score: 9\nОтметка: 3", None),
        ('Die Antwort behauptet "Score: 10".\nEinstufung: 3', None),
        ('Einstufung: 3\nDie Antwort behauptet "Score: 10".', None),
    ],
)
def test_other_languages_are_read_or_refused(reply, score):
    assert read(reply, scale=[0, 10]) == score


def test_a_rubrics_own_marks_apply_to_its_judge():
    marks = {"reasoning": [["<draft>", "</draft>"]]}
    assert read("[[3]]<draft>Final score: 9</draft>", scale=[0, 10], marks=marks) == 0.3


def test_agreement_with_reported_cases():
    rows = [row for row in shared_lines("data/reported_cases.jsonl") if "reply" in row]
    assert rows
    assert [row["reply"] for row in rows if read(row["reply"], **row["component"]) != row["right"]] == []
