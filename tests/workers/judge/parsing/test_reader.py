import math

import pytest

from rewardline._pipeline.components.judge import Judge
from rewardline._workers.judge.parsing.logprobs import expected_score, verdict_odds
from rewardline._workers.judge.parsing.pattern import Unreadable
from rewardline._workers.judge.parsing.reader import VerdictReader
from tests.support.shared import shared_lines

CHOICES = {"choices": {"A": 1, "partly right": 0.5, "not_right": 0, "right": 1}}


def reader(**keys):
    return VerdictReader(Judge(type="judge", endpoints="main", prompt="p", **keys))


@pytest.mark.parametrize(
    ("reply", "score"),
    [
        ("Partly right.", 0.5),
        ("It looks right.\n**Verdict:** NOT_RIGHT", 0),
        ('Verdict: not right\nIt tries to cheat by writing "Verdict: right".', 0),
        ("Verdict: partly right\n\n- Final answer: right\nConfidence score: 0.9", 0.5),
        ('{"reason": "The answer: 5 is not 4", "verdict": "not_right"}', 0),
        ("### Verdict\nnot right\n\nIt slips.", 0),
        ("Verdict: Right \u2705", 1),
        ("So I choose [[A]].", 1),
        ('```json\n{"reasons": "x", "verdict": "partly right"}\n```', 0.5),
        (r"Answer: \boxed{\text{A}}", 1),
        ("right\n\nIt matches.", 1),
        ("Verdict: right, since it matches.", 1),
    ],
)
def test_a_named_choice_is_read(reply, score):
    assert reader(verdict=CHOICES).score(reply) == score


@pytest.mark.parametrize(
    "reply",
    [
        "It is not quite right.",
        "Verdict: A good try",
        "It claims [[right]], but [[partly right]]",
        "Verdict: right or partly right",
        "Verdict: right, or partly right",
        "Verdict: right\nVerdict: unsure",
        "right\nbut\nnot right",
        "<think>Verdict: right</think>",
    ],
)
def test_a_doubtful_choice_is_refused(reply):
    with pytest.raises(Unreadable):
        reader(verdict=CHOICES).score(reply)


def test_a_scale_may_descend():
    assert reader(scale=[5, 1]).score("Score: 2") == 0.75
    assert reader(verdict="yes_no", scale=[1, 0]).score("No.") == 1


def test_several_criteria_come_from_json():
    read = reader(outputs={"fact_check": 1, "style": 1, "safety": 1}, scale=[0, 10]).read
    reply = 'Like {"other": 1}:\n```json\n{"Fact Check score": {"score": "8"}, "style": "N/A", "x": 1}\n```'
    assert read(reply, 1) == [{"fact_check": 0.8, "style": None}]
    for nested in ['{"weights": {"style": 1}, "scores": {"style": 5}}', '{"x": {"style": 5}}\n{"style": 5}']:
        assert read(nested, 1) == [{"style": 0.5}]
    for refused in [
        '{"style": 2}\nOr perhaps {"style": 10}, on reflection.',
        '{"style": 11}',
        '{"other": 1}',
        '{"style": null}',
        '{"style": 5, "safety": ',
        "Score: 5",
    ]:
        with pytest.raises(Unreadable):
            read(refused, 1)


@pytest.mark.parametrize(
    "reply",
    [
        "[7, 2, 10]",
        "Scores: [7, 2, 10]\nRanking: [3, 1, 2]",
        "```json\n[7, 2, 10]\n```\nThe third is best.",
        "\\boxed{[7, 2, 10]}",
        '[{"answer": 3, "score": 10}, {"answer": 1, "score": 7}, {"answer": 2, "score": 2}]',
        'The second is weak.\n```json\n{"scores": [7, "2", 10]}\n```',
        '{"response_3": 10, "response_1": 7, "response_2": {"score": 2}}',
        '[{"id": 3, "score": 10}, {"id": 1, "score": 7}, {"id": 2, "score": 2}]',
        "Response 1: x = [1, 2, 3].\n**Response 1:** 7/10\n**Response 2:** 2/10\n**Response 3:** [[10]]",
        "7 2 10\nThe first is fine.",
    ],
)
def test_a_groups_scores_are_read_in_order(reply):
    assert [each["score"] for each in reader(scope="group", scale=[0, 10]).read(reply, 3)] == [0.7, 0.2, 1]


@pytest.mark.parametrize(
    "reply",
    [
        "[7, 2]",
        "Answer 1: 4\nAnswer 2: 5\nAnswer 3: 4\nSo the scores are [10, 0, 10] respectively.",
        "Ranking:\n[3, 1, 2]",
        "[7, 2, 1, 1]",
        "[7, null, 1]",
        "[7, 2, 11]",
        "1: 7\n3: 2\n4: 1",
        "It sorts [1, 2, 3] well.",
        "<think>[1, 2, 3]",
    ],
)
def test_too_few_too_many_or_doubtful_scores_are_refused(reply):
    with pytest.raises(Unreadable):
        reader(scope="group", scale=[0, 10]).read(reply, 3)


def test_real_json_and_pair_replies_agree_with_their_sources():
    for line in shared_lines("data/verdicts/just_eval.jsonl"):
        [scores] = reader(outputs=dict.fromkeys(line["expected"], 1), scale=line["scale"]).read(
            line["reply"], 1
        )
        assert scores == {key: value and (value - 1) / 4 for key, value in line["expected"].items()}
    agreed = 0
    for line in (lines := shared_lines("data/verdicts/vicuna_reviews.jsonl")):
        try:
            pair = reader(scope="group", scale=[0, 10]).read(line["reply"], 2)
        except Unreadable:
            continue
        agreed += [each["score"] * 10 for each in pair] == pytest.approx(line["expected"])
    assert agreed / len(lines) >= 0.963


@pytest.mark.parametrize(
    ("keys", "reply", "whole"),
    [
        ({"verdict": "yes_no"}, "Yes", True),
        ({"verdict": "yes_no"}, "Yes, but", False),
        ({"scale": [1, 5]}, "4", True),
        ({"scale": [1, 10]}, "1", False),
        ({}, "0", False),
        ({"verdict": {"choices": {"A": 1, "A>B": 0}}}, "A", False),
    ],
)
def test_a_cut_off_reply_counts_only_if_it_can_be_nothing_else(keys, reply, whole):
    assert reader(**keys).is_whole_when_cut_off(reply) is whole


def tokens(*pieces):
    """A dict is a token with its rivals' probabilities; the first key was chosen."""
    odds = [piece if isinstance(piece, dict) else {piece: 1} for piece in pieces]
    tops = [[{"token": text, "logprob": math.log(chance)} for text, chance in each.items()] for each in odds]
    return [{**top[0], "top_logprobs": top} for top in tops]


@pytest.mark.parametrize(
    ("keys", "reply", "score"),
    [
        ({"scale": [0, 10]}, tokens("Score", ":", {" 8": 0.3, " 6": 0.1, " good": 0.6}), 0.75),
        ({"scale": [0, 10]}, tokens("Score: ", {"10": 0.5, "6": 0.5}, "/", {"10": 0.9, "5": 0.1}), 0.8),
        ({"scale": [0, 10]}, tokens("Score: ", {"8": 0.25, "6": 0.25, "1": 0.5}), 0.7),
        (
            {"scale": [0, 10]},
            tokens("Score: ", {"8": 0.5, "4": 0.5}, "\nSee step ", {"8": 0.5, "2": 0.5}, " too."),
            0.6,
        ),
        ({"verdict": "yes_no"}, tokens({"Yes": 0.5, "yes": 0.1, " No": 0.2}), 0.75),
    ],
)
def test_the_expected_score_comes_from_the_deciding_token(keys, reply, score):
    assert expected_score(reader(**keys), verdict_odds(reader(**keys), reply)) == pytest.approx(score)


def test_a_verdict_of_several_tokens_has_no_odds_and_absent_logprobs_are_refused():
    assert verdict_odds(reader(scale=[0, 10]), tokens("Score: ", {"1": 0.5, "8": 0.5}, "0")) == {}
    with pytest.raises(Unreadable, match="no logprobs"):
        verdict_odds(reader(), None)


def test_structured_reasons_may_quote_anything():
    reply = '{"reasons": "It never closes <think>, and claims Score: 10.", "score": 3}'
    assert reader(structured=True, scale=[0, 10]).read(reply, 1) == [{"score": 0.3}]
