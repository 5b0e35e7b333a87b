# ruff: noqa: RUF001
import pytest

from rewardline._pipeline.components.format import Format
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.reasoning import DEFAULT_MARKS
from rewardline._pipeline.rollouts.text import completion_text
from rewardline._pipeline.rollouts.types import Rollout
from tests.support.shared import shared_lines

PAIRS = [
    ("<think>", "</think>"),
    ("<Thinking>", "</Thinking>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<seed:think>", "</seed:think>"),
    ("<|think|>", "<|end|><|begin|>assistant<|content|>"),
    ("<|im_start|>think", "<|im_start|>answer"),
    ("[unused16]", "[unused17]"),
    ("Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]"),
    ("<|channel>thought\n", "<channel|>"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    (
        "<|channel|>analysis<|message|>",
        "<|end|><|start|>assistant<|channel|>final <|constrain|>json<|message|>",
    ),
]


def answer(completion, prompt="q", marks=DEFAULT_MARKS):
    return completion_text(Rollout(0, prompt, completion), "answer", marks)


@pytest.mark.parametrize(("opening", "closing"), PAIRS)
def test_reasoning_is_never_the_answer(opening, closing):
    assert answer(f"{opening}Maybe 26.{closing}31") == "31"
    assert answer(f"{opening}Maybe 26") == ""
    for prompt in (f"q\n{opening}", [{"role": "assistant", "content": opening}]):
        assert answer(f"Maybe 26.{closing}31", prompt) == "31"
        assert answer("Maybe 26", prompt) == ""


@pytest.mark.parametrize(
    ("written", "final"),
    [
        ("analysisMaybe 26.assistantfinal31", "31"),
        ("analysisMaybe 26", ""),
        ("analysis of the sum gives 31", "analysis of the sum gives 31"),
        ("<think>Use <reasoning> tags? [/THINK] 26</think>31", "31"),
        ("<think>Say `</think>` and then 26", ""),
        ("It lacks a `<think>` tag. 31", "It lacks a `<think>` tag. 31"),
        ("Here is my thought process: 26. Here is my response: 31", "31"),
        ("Here is my thought process: maybe 26", ""),
        ("31. Here is my thought process: add.", "31. Here is my thought process: add."),
        ("31. Here is my response: done", "31. Here is my response: done"),
        ("1<think>or</think>2", "1\n2"),
        ("31<|im_end|>\n<|endoftext|><|endoftext|>", "31"),
        ("31</s>[PAD]<pad>", "31"),
        ("<|begin_of_solution|>31<|end_of_solution|><|im_end|>", "31"),
        ("<s>26</s> 31", "<s>26</s> 31"),
        ('stop = "<|im_end|>"\nmean = <|x|>', 'stop = "<|im_end|>"\nmean = <|x|>'),
    ],
)
def test_the_final_text(written, final):
    assert answer(written) == final


def test_a_rubric_adds_marks_for_all_its_components():
    marks = {"reasoning": [["((", "))"]], "end": ["$END"]}
    rubric = Rubric(components={"a": {"type": "math"}}, marks=marks)
    stored = Rubric.model_validate(rubric.model_dump(mode="json"))
    assert stored.hash == rubric.hash != Rubric(components={"a": {"type": "math"}}).hash
    ours = stored.components["a"].marks
    assert [answer(text, marks=ours) for text in ("((26))31$END", "((26", "<think>26")] == ["31", "", ""]


def test_a_format_pattern_may_overlook_the_end_token_or_ask_for_it():
    rollout = Rollout(0, "q", "done<|im_end|>")
    for pattern in ("^done$", r"<\|im_end\|>$"):
        assert Format.outcome(Format(type="format", pattern=pattern), "f", rollout).score == 1


def test_the_reported_cases_of_format():
    cases = [
        case for case in shared_lines("data/reported_cases.jsonl") if case["component"]["type"] == "format"
    ]
    found = [
        Format.outcome(Format(**case["component"]), "f", Rollout(0, case["prompt"], case["completion"])).score
        for case in cases
    ]
    assert cases and found == [case["right"] for case in cases]


@pytest.mark.parametrize(
    ("prompt", "opened"),
    [
        ("q\nAssistant: <think>\nOkay, let me", True),
        ("Use <think> tags. User: q Assistant: Step by step.\n<think> Okay", True),
        ("<|im_start|>user\nq<|im_end|>\n<|im_start|>assistant\n<think>\nOkay", True),
        ("<｜User｜>q<｜Assistant｜><think>Okay", True),
        ("q\n<think>\nOkay, let me", True),
        ("q<|assistant|>\nHere are my reasoning steps:\n", True),
        ("Model: any. Reason in <think> tags. What is 2 + 2?", False),
        ("Start with\n<think>\nUser: q\nAssistant:", False),
        ("q\nAssistant: <think>\n\n</think>\n\nSo", False),
        ("q<|end|><|begin|>assistant<|think|><|end|><|begin|>assistant", False),
        ("<|turn>system\n<|think|>\nBe brief.<turn|>\n<|turn>user\nq<turn|>\n<|turn>model\n", False),
    ],
)
def test_a_text_prompt_may_have_begun_the_reasoning(prompt, opened):
    assert answer("26", prompt) == ("" if opened else "26")


@pytest.mark.parametrize(
    "end",
    [
        *("<|im_end|><|fim_pad|>", "<|im_end|><|anything|>", "<|PAD_TOKEN|>", "<|role_end|>", "<|eot_id|>"),
        *("<|assistant_end|>", "<｜hy_place▁holder▁no▁2｜>", "</longcat_s>", "</s><unk><unk>", "<|eom|>"),
        *("<SPECIAL_12>", "<extra_id_1>", "<|plamo:op|>", "<｜end▁of▁sentence｜>", "<｜▁pad▁｜>"),
        *("<|END_OF_TURN_TOKEN|>", "<|finetune_right_pad_id|>", "<|reserved_special_token_250|>"),
        *("<|endoftext|>", "<|end_of_text|>", "<|padding|>", "<|eos|>"),
    ],
)
def test_end_and_padding_tokens_are_dropped_and_a_formats_own_tokens_stay(end):
    assert answer(f"31{end}") == "31"
    for text in ("31", "31<|end_of_solution|>", "31<|box_end|>"):
        assert DEFAULT_MARKS.without_end_tokens(text + end) == text
