"""The question as a judge gets it, with no worker and no network."""

import json
from collections import Counter
from itertools import pairwise

import pytest
from pydantic import ValidationError

from rewardline._pipeline.common.json_values import content_hash
from rewardline._pipeline.components.judge import Judge
from rewardline._pipeline.judging.questions import questions_of
from rewardline._pipeline.rollouts.token_estimates import request_tokens
from rewardline._pipeline.rollouts.types import Rollout
from tests.support.images import anthropic_part, openai_part, text, user

PAIR = {"scope": "pair", "prompt": "A: {{ first }} B: {{ second }}"}
TURN = {"scope": "turn", "prompt": "{{ history }}\n>>{{ turn }}\n<<{{ results }}"}
LISTED = {"scope": "group", "prompt": "{{ completions | join(' | ') }}"}
RED, BLUE, GREEN = map(openai_part, ["red", "blue", "green"])


def judge(**keys):
    return Judge(**{"type": "judge", "endpoints": "main", "prompt": "{{ completion }}"} | keys)


def ask(*completions, task="Q", **keys):
    rollouts = [Rollout(index, task, each) for index, each in enumerate(completions)]
    questions = questions_of("q", judge(**keys), rollouts)
    if isinstance(questions, list):
        assert len(questions) == judge(**keys).calls(rollouts)
        assert all(each.tokens == request_tokens(each.messages) for each in questions)
    return questions


def said(question):
    return question.messages[-1]["content"]


def agent(turns, result=lambda turn: f"found {turn} " + "x" * 100):
    steps = [
        [{"role": "assistant", "content": f"step {turn}."}, {"role": "tool", "content": result(turn)}]
        for turn in range(1, turns)
    ]
    return [message for step in steps for message in step] + [{"role": "assistant", "content": "Done."}]


def test_the_keys_of_stored_verdicts_stay():
    [question] = ask("4", system="Be fair.")
    messages = [{"role": "system", "content": "Be fair."}, {"role": "user", "content": "4"}]
    assert question.request == content_hash([messages])
    assert ask("4", system="Be fair.", images="send", max_prompt_tokens=99)[0].request == question.request
    assert (
        said(ask(*"abcdef", **LISTED)[0])
        == said(ask(*"abcdef", **LISTED, samples=6)[0])
        == "b | d | f | c | a | e"
    )


@pytest.mark.parametrize("size", range(2, 9))
def test_the_orders_of_a_group_are_balanced(size):
    def places(samples):
        orders = [each.order for each in ask(*map(str, range(size)), **LISTED, samples=samples)]
        return [[order.index(rollout) for order in orders] for rollout in range(size)]

    for rounds in (1, 2):
        assert all(Counter(own) == dict.fromkeys(range(size), rounds) for own in places(rounds * size))
    for samples in range(2, size, 2):
        assert {sum(own) for own in places(samples)} == {samples * (size - 1) / 2}
        assert all(own.count(0) <= 1 for own in places(samples))


@pytest.mark.parametrize(
    ("size", "pairs", "rivals"),
    [(1, "ring", 0), (2, "ring", 1), (3, "ring", 2), (7, "ring", 2), (5, "all", 4)],
)
def test_each_pair_is_asked_once_each_way_round(size, pairs, rivals):
    texts = list(map(str, range(size)))
    questions = ask(*texts, **PAIR, pairs=pairs)
    orders = [tuple(each.order) for each in questions]
    assert len(set(orders)) == len(orders) and {order[::-1] for order in orders} == set(orders)
    assert [sum(first == index for first, _ in orders) for index in range(size)] == [rivals] * size
    assert list(map(said, questions)) == [f"A: {first} B: {second}" for first, second in orders]
    assert list(map(said, ask(*texts[::-1], **PAIR, pairs=pairs))) == list(map(said, questions))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"scope": "pair", "prompt": "{{ first }}"}, "both `first` and `second`"),
        (PAIR | {"scale": [0, 10]}, "A, B or tie"),
        (PAIR | {"verdict": "yes_no"}, "A, B or tie"),
        ({"pairs": "all"}, "needs `scope: pair`"),
        ({"prompt": "{{ turn }}"}, "nothing defines 'turn'"),
    ],
)
def test_keys_that_disagree_are_refused(keys, message):
    with pytest.raises(ValidationError, match=message):
        judge(**keys)


def test_a_turn_is_shown_with_its_past_and_its_results_but_not_its_reasoning():
    call = {"function": {"name": "search", "arguments": "{}"}}
    turns = [
        {"role": "assistant", "content": "<think>Hm.</think>Looking.", "tool_calls": [call]},
        {"role": "tool", "content": "Paris"},
        {"role": "assistant", "content": "It is Paris."},
    ]
    acted = 'Looking.\n<tool_call>{"name": "search", "arguments": {}}</tool_call>'
    assert list(map(said, ask(turns, **TURN))) == [
        f"user: Q\n>>{acted}\n<<Paris",
        f"user: Q\n\nassistant: {acted}\n\ntool: Paris\n>>It is Paris.\n<<",
    ]
    assert all("Hm." in said(each) for each in ask(turns, **TURN, view="transcript"))


def test_questions_about_turns_share_their_beginning_and_their_keys():
    questions = ask(agent(30), **TURN)
    assert all(said(later).startswith(said(each).partition("\n>>")[0]) for each, later in pairwise(questions))
    assert [each.request for each in ask(agent(10), **TURN)[:9]] == [each.request for each in questions[:9]]
    assert not list(judge(**TURN).lint())
    [(_, advice)] = judge(scope="turn", prompt="{{ turn }} {{ history }}").lint()
    assert "so that a server can cache" in advice


@pytest.mark.parametrize(
    "keys", [{"view": "transcript"}, {"prompt": "{% for m in messages %}{{ m.content }}\n{% endfor %}"}]
)
def test_a_long_transcript_loses_as_few_whole_turns_as_will_do(keys):
    [question] = ask(agent(100), **keys, max_prompt_tokens=500)
    [left_out] = question.left_out
    kept = [turn for turn in range(1, 100) if f"step {turn}." in said(question)]
    assert 500 - 40 < question.tokens <= 500 and left_out == {"turns": 99 - len(kept)}
    assert all(f"found {turn} " + "x" * 100 in said(question) for turn in kept)
    assert (kept[0], kept[-1]) == (1, 99) and "Done." in said(question)
    assert f"[{left_out['turns']} turns left out]" in said(question) and "To fit" in said(question)


@pytest.mark.parametrize("filler", ["x", "語"])
def test_one_long_text_loses_its_middle_and_the_prompt_nothing(filler):
    answer = f"<think>secret</think>Start {filler * 9000} end."
    keys = {"prompt": "{{ prompt }} {{ completion }} Score?", "max_prompt_tokens": 400}
    [question] = ask([*agent(9), {"role": "assistant", "content": answer}], task="q" * 500, **keys)
    assert 395 < question.tokens <= 400 and "secret" not in said(question)
    assert said(question).startswith("q" * 500 + " Start ") and " end. Score?" in said(question)
    assert question.left_out == [{"characters": 9000 - said(question).count(filler)}]


def test_a_question_that_cannot_fit_fails():
    failure = ask("a", task="q" * 4000, prompt="{{ prompt }}{{ completion }}", max_prompt_tokens=100)
    assert str(failure).startswith("invalid: max_prompt_tokens: is 100, but the question has about 1001")


def test_a_turn_stays_whole_while_its_history_is_cut():
    questions = ask(agent(60), **TURN, max_prompt_tokens=300)
    assert max(each.tokens for each in questions) <= 300
    assert all(f">>step {at}.\n<<found {at} " in said(each) for at, each in enumerate(questions[:-1], 1))
    assert questions[3].left_out == [{}] and questions[50].left_out[0].keys() == {"turns"}
    assert said(questions[50]).startswith("user: Q\n\nassistant: step 1.") and "step 50." in said(
        questions[50]
    )


def test_only_the_longer_of_a_pair_is_cut_and_alike_both_ways():
    one, other = ask("short", "x" * 9000, **PAIR, max_prompt_tokens=200)
    assert one.left_out == other.left_out[::-1] and one.left_out[one.order.index(0)] == {}


def test_images_stand_where_they_stood():
    completion = agent(2, lambda _: [{"type": "tool_result", "content": [anthropic_part("blue")]}])
    keys = {"prompt": "{{ prompt }} / {{ completion }}", "view": "transcript", "images": "send"}
    [question] = ask(completion, task=user(text("See "), RED), **keys)
    between = text(" / assistant: step 1.\n\ntool: ")
    assert said(question) == [text("See "), RED, between, BLUE, text("\n\nassistant: Done.")]
    assert 400 < question.tokens < 420
    assert isinstance(said(ask(completion, task=user(RED), **keys | {"images": "omit"})[0]), str)


def test_images_that_the_template_does_not_show_go_along_with_their_owner():
    rollouts = [agent(2, lambda _, part=part: [part]) for part in (BLUE, GREEN)]
    for question in ask(*rollouts, task=user(RED), **PAIR, images="send"):
        parts = said(question)
        assert parts[1::2] == [RED, *([BLUE, GREEN][index] for index in question.order)]
        assert ["the task" in parts[0]["text"], "(A)" in parts[2]["text"], "(B)" in parts[4]["text"]] == [
            True
        ] * 3


def test_no_image_is_lost_in_a_system_message_or_shown_twice_as_json():
    keys = {"task": user(RED), "images": "send"}
    [question] = ask("a", system="{{ prompt }}", **keys)
    assert question.messages[0]["content"] == "[image]" and RED in said(question)
    assert json.dumps(said(ask("a", prompt="{{ messages | tojson }}", **keys)[0])).count("base64") == 1


def test_a_turn_is_sent_no_later_image():
    completion = agent(3, lambda turn: [[BLUE, GREEN][turn - 1]])
    shown = [said(each) for each in ask(completion, **TURN, images="send")]
    assert [[part for part in parts if "image_url" in part] for parts in shown] == [
        [BLUE],
        *[[BLUE, GREEN]] * 2,
    ]


def test_the_key_follows_the_image_and_not_its_form():
    low = RED | {"image_url": RED["image_url"] | {"detail": "low"}}
    keys = [
        ask("a", task=user(each), images="send")[0].request for each in (RED, anthropic_part(), BLUE, low)
    ]
    assert keys[0] == keys[1] and len(set(keys)) == 3


def test_turns_that_are_left_out_take_their_images_along():
    completion = agent(20, lambda turn: [openai_part((turn, 0, 0))])
    [question] = ask(completion, images="send", max_prompt_tokens=1100)
    assert sum("image_url" in part for part in said(question)) == 5 and question.left_out == [{"turns": 14}]


def test_a_bad_image_in_a_completion_is_a_failure():
    failure = ask(agent(2, lambda _: [{"type": "image", "path": "shot.png"}]), images="send")
    assert str(failure).startswith("invalid: images: the rollout names an image as 'shot.png'")
