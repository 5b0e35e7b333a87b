import pytest

from rewardline import InputError
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.responses_api import to_chat
from rewardline._pipeline.scoring.groups import check_group
from tests.support.shared import shared_lines

RUBRICS = {"default": Rubric(components={"a": {"type": "math"}})}


def said(*texts):
    parts = [{"type": "output_text", "text": text, "annotations": []} for text in texts]
    return {"type": "message", "id": "m", "status": "completed", "role": "assistant", "content": parts}


def thought(*texts):
    return {"type": "reasoning", "summary": [{"type": "summary_text", "text": text} for text in texts]}


def call(name):
    return {"type": "function_call", "call_id": name, "name": name, "arguments": '{"a": 1}'}


def chat_call(name, arguments='{"a": 1}'):
    return {"id": name, "type": "function", "function": {"name": name, "arguments": arguments}}


def test_the_items_of_one_turn_become_one_message():
    output = {"type": "function_call_output", "call_id": "f", "output": {"sum": 4}}
    items = [thought("a", "b"), said("Wait."), call("f"), call("g"), output, thought(), said("It is ", "4.")]
    assert to_chat(items) == [
        {
            "role": "assistant",
            "content": "Wait.",
            "reasoning_content": "a\n\nb",
            "tool_calls": [chat_call("f"), chat_call("g")],
        },
        {"role": "tool", "tool_call_id": "f", "content": '{"sum":4}'},
        {"role": "assistant", "content": "It is 4."},
    ]


def test_a_response_cut_off_in_its_reasoning_ends_with_a_turn_that_says_nothing():
    assert to_chat([said("1"), thought("hm")])[1:] == [
        {"role": "assistant", "content": None, "reasoning_content": "hm"}
    ]


def test_a_providers_own_tool_is_a_call_and_its_result():
    assert to_chat([{"type": "search_call", "id": "search", "action": {"q": "x"}, "output": "y"}]) == [
        {"role": "assistant", "content": None, "tool_calls": [chat_call("search", '{"q":"x"}')]},
        {"role": "tool", "tool_call_id": "search", "content": "y"},
    ]


@pytest.mark.parametrize("content", ["text", [], [{"role": "developer", "content": [{"text": "t"}]}]])
def test_text_and_chat_messages_stay_as_they_are(content):
    assert to_chat(content) is content


def test_an_item_without_content_of_its_own_is_named():
    group = {"prompt": "p", "completions": [[thought(), said("4"), {"type": "item_reference", "id": "x"}]]}
    with pytest.raises(InputError, match=r"completions\[0\]: message 3 should have a `role`, or be"):
        check_group(group, {}, RUBRICS)


@pytest.mark.parametrize(
    "name", ["example_tool_call_multireward", "instruction_following", "math_with_judge"]
)
def test_nemo_gyms_rollouts_are_groups(name):
    for line in shared_lines(f"data/dumps/nemo_gym_{name}.jsonl"):
        prompt, items = line["responses_create_params"]["input"], line["response"]["output"]
        group = check_group({"prompt": prompt, "completions": [items]}, {}, RUBRICS)
        [turns] = group.completions
        assert {turn["role"] for turn in group.prompt} <= {"system", "user"}
        assert turns[-1]["content"] == items[-1]["content"][0]["text"]
        assert [each["function"]["arguments"] for turn in turns for each in turn.get("tool_calls", [])] == [
            item["arguments"] for item in items if item["type"] == "function_call"
        ]
        assert to_chat(turns) is turns
