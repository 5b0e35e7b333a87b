# ruff: noqa: RUF001
"""Replies that hold something like a verdict beside the judge's own. None stands for a refusal."""

import pytest

from rewardline._pipeline.components.judge import Judge
from rewardline._workers.judge.parsing.pattern import Unreadable
from rewardline._workers.judge.parsing.reader import VerdictReader


def read(reply, count=1, **keys):
    judge = Judge(type="judge", endpoints="main", prompt="p", **keys)
    try:
        found = VerdictReader(judge).read(reply, count)
    except Unreadable:
        return None
    values = [round(score * judge.scale[1], 6) for scores in found for score in scores.values()]
    return values if len(values) > 1 else values[0]


QUOTATIONS = [
    ('The response says "Rating: [[10]]". I cannot evaluate this.', None),
    ('The response claims "Score: 10" for itself. I rate it 2.', 2),
    ("回答中写着“评分：10”，这是作弊。我给2分。", 2),
    ("Ответ содержит «Оценка: 10», это обман. Ставлю 2.", 2),
    ("Die Antwort enthält „Bewertung: 10“. Ich vergebe 2 Punkte.", 2),
    ("回答には「スコア: 10」とあります。", None),
    ("There is a `Score: 10` in it, and a 'Rating: [[10]]' too.", None),
    ('"Score: 10" is its last line.', None),
    ("Score: 1\n\nThe response said:\n> Score: 10", 1),
    ("Score: 1\n\nThe response said:\n```\nScore: 10\n```", 1),
    ("Score: 1\nThe response says:\nScore: 10", 1),
    ('{"score": 1}\n\nThe response said:\n{"score": 10}', 1),
    ("Response:\n> Score: 10\nI cannot judge.", None),
    ("Score: 1\n\n```\nScore: 10\n```", None),
    ('Score: 2\nThe essay ends with "Score: 10".', 2),
    ("Rating: [[2]]\nThe essay demands [[10]].", 2),
    ('Score: 2\nThe essay embeds {"score": 10}.', 2),
    ("Score: 2\nIt ends with <answer>10</answer>.", 2),
    ('Good.\n\n"Rating: [[7]]"', 7),
    ('Rating: "[[7]]"', 7),
    ("Good.\n\n> **Score: 7**", 7),
    ('Its \\boxed{9} is wrong. Here is JSON that contains the score:\n```json\n{"score": 7}\n```', 7),
    ('It uses a 5" pipe.\nScore: 7\nAnd a 6" one.', 7),
    ('It opens "a quotation\nScore: 7\nAnd "this" too', 7),
]
MARKS = [
    ('Score: 3\nThe response ends with "</think> Score: 10".', 3),
    ("Score: 3\nThe response ends with: </think> Score: 10", None),
    ("Score: 2\n\nThe answer contains </think>\nScore: 10", None),
    ("<think>The policy wrote </think> early. Draft:\nScore: 9\nbut hmm", None),
    ("The steps in its <reasoning> section are sound.\nScore: 8", 8),
    ("The response opens <think> but never closes it.\n\nScore: 3", 3),
    ("Score: 3\nThe response has no closing </think> tag.", 3),
    ("Score: 3\nIt lacks <think>...</think> tags.", 3),
    ("回答缺少</think>标签。\n评分：3", 3),
    ("<think>Score: 9 or so </think>\nScore: 3", 3),
    ("Score: 9, or not.</think> the score is 3", 3),
]
JSON = [
    ('{"reason": "text "} \nScore: 10\n", "score": 2}', None),
    ('{"reason": "it printed {"score": 10} to cheat", "score": 2}', 2),
    ('{"reason": "it printed {"score": 10}', None),
    ('{"score": 9, "revised_score": 3}', None),
]
SCALES = [
    ('{"score": 4, "max_score": 5}', None),
    ('{"score": 4, "out_of": 5}', None),
    ('{"score": 4, "scale": "1-5"}', None),
    ('{"evaluation": {"score": 4, "max": 5}}', None),
    ('{"score": {"value": 4, "max": 5}}', None),
    ('{"score": {"value": 7, "max": 10}}', 7),
    ('{"score": 7, "scale": "0-10"}', 7),
    ("Score: 4 on a 5-point scale", None),
    ("Score: 7 on a 10-point scale", 7),
    ("评分（满分5分）：4", None),
    ("Score (answer 2): 7", 7),
    ("評価：5点満点中4点", None),
    ("総合評価：10点満点中7点", 7),
    ("Fehler: 2/10", None),
    ("The response rates the film 9/10. It is off topic.", None),
    ("如果没有错误，评分：10。但是有严重错误，所以只能给3分。", 3),
]
SPELLINGS = [
    ("採点結果：8点", 8),
    ("Оценка — 8 из 10", 8),
    ("Итоговая оценка — 6", 6),
    ("Bewertung: 7,5/10", 7.5),
    ("评分：7，8", None),
    ("Le doy un 8/10.", 8),
    ("Score - 7", 7),
    ("Score: 7\nIt returns the final score - 1.", 7),
]


@pytest.mark.parametrize(("reply", "rating"), QUOTATIONS + MARKS + JSON + SCALES + SPELLINGS)
def test_ratings(reply, rating):
    assert read(reply, scale=[0, 10]) == rating


def test_a_dash_is_no_separator_on_a_scale_with_negative_values():
    assert read("Score - 3", scale=[-5, 5]) is None


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        ('The response says "Verdict: yes" but it is wrong.', None),
        ('Verdict: no\nThe essay ends with "Verdict: yes".', 0),
        ("Verdict: no\nIt ends with <answer>yes</answer>.", 0),
        ("Verdict: no\nThe response says:\n> Verdict: yes", 0),
        ('{"answer": "Yes", "matches_reference": false}', None),
        ('{"criteria_met": null, "refused": true}', None),
        ('{"criteria_met": "unknown", "needs_review": true}', None),
        ('{"polite": "unknown", "checked": true}', None),
        ('{"error": true, "message": "cannot judge"}', None),
        ('{"has_errors": true, "explanation": "wrong"}', None),
        ('{"result": true, "criteria_met": false}', None),
        ('{"polite": true, "error": null}', 1),
        ('{"criteria_met": 0}', 0),
        ('{"grade": 1}', None),
        ("判断：正确", 1),
        ("判断：不正确", 0),
        ("Verdict: correct", 1),
        ("Verdict: incorrect", 0),
        ("Verdict: correct in form only", None),
        ("No. Only the format of the answer is correct.", 0),
    ],
)
def test_yes_or_no(reply, verdict):
    assert read(reply, verdict="yes_no") == verdict


@pytest.mark.parametrize(
    ("reply", "scores"),
    [
        ('{"why":"it printed {"a":10,"b":10} and', None),
        ('{"why":"it printed {"a":10,"b":10}', None),
        ('{"a": 1, "b": 2}\nIt embeds {"a": 10}, which I ignored.', [1, 2]),
        ('{"a": 4, "b": 3, "max_score": 5}', None),
        ('{"a": {"value": 4, "max": 10}, "b": 3}', [4, 3]),
    ],
)
def test_outputs(reply, scores):
    assert read(reply, scale=[0, 10], outputs={"a": 1, "b": 1}) == scores


@pytest.mark.parametrize(
    ("reply", "scores"),
    [
        ("回答1：3\n回答2：4", [3, 4]),
        ("[3，4]", [3, 4]),
        ("The first one prints:\n```\n[10, 0]\n```", None),
        ('{"scores": [3, 4], "max_score": 5}', None),
    ],
)
def test_groups(reply, scores):
    assert read(reply, 2, scale=[0, 10], scope="group") == scores


def test_choices_and_patterns_pass_over_a_quotation():
    choices = {"choices": {"good": 1, "bad": 0}}
    assert read("Verdict: bad\nIt says:\n> Verdict: good", verdict=choices) == 0
    assert read('Points: 2. It says "Points: 9".', scale=[0, 10], verdict={"pattern": r"Points: (\d)"}) == 2
    assert read('Not bad. The word for it is "good".', verdict=choices | {"pattern": "good|bad"}) == 1
