import pytest

from rewardline._pipeline.rollouts.templates import ExpressionError, render
from rewardline._pipeline.rollouts.text import completion_text, variables
from rewardline._pipeline.rollouts.types import Rollout

CALL = {"type": "function", "function": {"name": "add", "arguments": '{"a": 2}'}}
CALL_TEXT = '<tool_call>{"name": "add", "arguments": {"a": 2}}</tool_call>'
TURNS = [
    {"role": "assistant", "content": None, "reasoning_content": "hm", "tool_calls": [CALL]},
    {"role": "tool", "content": "4"},
    {"role": "assistant", "content": [{"type": "text", "text": "It is "}, {"type": "text", "text": "4."}]},
]
PREFILL = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "<think>\n"}]


@pytest.mark.parametrize(
    ("prompt", "completion", "answer"),
    [
        ("q", "4", "4"),
        ("q", "<think>5</think>\n4", "4"),
        ("q", "So <think>5</think>4<think>6</think>.", "So 4."),
        ("q", r"<think>Maybe \boxed{21}", ""),
        ("q", "<think>5</think>4<think>no, 6", ""),
        ("q", "5</think>4", "4"),
        ("q\n<think>\n", "5</think>4", "4"),
        ("q\n<think>\n", r"Maybe \boxed{21}", ""),
        (PREFILL, r"Maybe \boxed{21}", ""),
        ("Reason in <think> tags.", "4", "4"),
        ("q", TURNS, "It is 4."),
        ("q", [TURNS[2], TURNS[0], TURNS[1]], "It is 4."),
        ("q", [TURNS[2], {"role": "assistant", "reasoning": "wait", "content": ""}], ""),
        ("q", [], ""),
    ],
)
def test_the_answer_leaves_out_reasoning(prompt, completion, answer):
    assert completion_text(Rollout(0, prompt, completion), "answer") == answer


def test_full_is_what_the_model_wrote_and_the_transcript_adds_tool_results():
    rollout = Rollout(0, "q", TURNS)
    assert completion_text(rollout, "full") == f"<think>hm</think>\n{CALL_TEXT}\nIt is 4."
    assert completion_text(rollout, "transcript") == (
        f"assistant: <think>hm</think>\n{CALL_TEXT}\n\ntool: 4\n\nassistant: It is 4."
    )


def test_anthropics_parts_read_like_tool_calls_and_their_results():
    use = {"type": "tool_use", "name": "add", "input": {"a": 2}}
    result = {"type": "tool_result", "content": [{"type": "text", "text": "4"}]}
    turns = [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    assert completion_text(Rollout(0, "q", turns), "transcript") == f"assistant: {CALL_TEXT}\n\ntool: 4"


def result(content, **more):
    return {"type": "tool_result", "content": content, **more}


IMAGE = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}
DOCUMENT = {"type": "document", "source": {"type": "text", "data": "é"}}
DOCUMENT_TEXT = '{"type": "document", "source": {"type": "text", "data": "é"}}'


@pytest.mark.parametrize(
    ("role", "parts", "shown"),
    [
        ("user", [result("4"), result("2")], "tool: 4\n\n2"),
        ("user", [result("4"), {"type": "text", "text": "2 more"}], "user: 4\n\n2 more"),
        ("user", [result("3 files", is_error=True)], "tool: [error] 3 files"),
        ("user", [result({"degrees": 3}), result(0), result(None)], 'tool: {"degrees": 3}\n\n0'),
        ("user", [result([DOCUMENT, IMAGE])], f"tool: {DOCUMENT_TEXT}"),
        ("user", [DOCUMENT, "Sum it up."], f"user: {DOCUMENT_TEXT}\n\nSum it up."),
        ("user", [{"type": "document", "source": {"type": "base64", "data": "AAAA"}}], "user: "),
        ("tool", [{"url": "u", "text": "a"}, {"n": 1}], 'tool: {"url": "u", "text": "a"}\n\n{"n": 1}'),
        ("tool", [{"type": "hit", "content": [IMAGE, "a"]}], 'tool: {"type": "hit", "content": ["a"]}'),
        ("tool", [{"type": "text", "text": "a", "annotations": []}, {"text": "b"}, IMAGE], "tool: ab"),
    ],
)
def test_a_transcript_shows_all_that_a_tool_returned_but_its_media(role, parts, shown):
    turns = [{"role": "assistant", "content": "go"}, {"role": role, "content": parts}]
    assert completion_text(Rollout(0, "q", turns), "transcript") == f"assistant: go\n\n{shown}"


def test_a_rollouts_text_is_never_rendered():
    names = variables(Rollout(0, "q", "{{ 7 * 7 }} {% raw %} {0}", metadata={"items": "mine"}), "full")
    assert render("{{ completion }} {{ metadata.items }}", names) == "{{ 7 * 7 }} {% raw %} {0} mine"


@pytest.mark.parametrize(
    "template", ["{{ metadata.absent }}", "{{ reference }}", "{{ prompt.__class__.__mro__ }}"]
)
def test_a_missing_or_forbidden_name_is_a_failure(template):
    with pytest.raises(ExpressionError):
        render(template, variables(Rollout(0, "q", "c"), "full"))
