import pytest

from rewardline._pipeline.rollouts.reasoning import DEFAULT_MARKS
from rewardline._pipeline.viewer.charts import chart
from rewardline._pipeline.viewer.transcripts import detail_entries, shown_messages


def blocks(content):
    shown = shown_messages(content, "assistant", DEFAULT_MARKS)
    return [(block.kind, block.text) for message in shown for block in message.blocks]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a<think>b</think>\nc", [("text", "a"), ("reasoning", "<think>b</think>"), ("text", "c")]),
        ("a</think>b</think>c", [("reasoning", "a</think>"), ("reasoning", "b</think>"), ("text", "c")]),
        ("<think>cut off", [("reasoning", "<think>cut off")]),
        ("a\n```py\n b\n```\nc", [("text", "a\n"), ("code", "```py\n b\n```"), ("text", "c")]),
        ("```\ncut off", [("code", "```\ncut off")]),
    ],
)
def test_text_is_divided_and_none_of_it_is_lost(text, expected):
    assert blocks(text) == expected


def test_anthropics_parts_and_those_that_nobody_knows():
    said = [{"type": "thinking", "thinking": "hm"}, {"type": "tool_use", "name": "f", "input": {}}]
    heard = [{"type": "tool_result", "content": [{"type": "text", "text": "ok"}]}, {"type": "audio"}]
    assert blocks([{"role": "assistant", "content": said}, {"role": "user", "content": heard}]) == [
        ("reasoning", "hm"),
        ("call", "{}"),
        ("result", "ok"),
        ("other", '{\n  "type": "audio"\n}'),
    ]


def test_a_detail_is_taken_apart_only_if_it_is_made_of_objects():
    assert detail_entries('[{"turn": 1}, {"turn": 2}]') == [{"turn": 1}, {"turn": 2}]
    assert [detail_entries(each) for each in ("[1, 2]", "{x}", None)] == [[{"": "[1, 2]"}], [{"": "{x}"}], []]


@pytest.mark.parametrize(
    "values", [[0, 0], [-3, -3], [1e-30, 2e-30], [-1e100, 1e100], [5, 5 + 1e-12], [0.2, 0.7]]
)
def test_a_curve_of_any_scale_lies_between_its_ticks(values):
    drawn = chart("a", {("train", step): value for step, value in enumerate(values)}, {})
    heights = [y for y, _ in drawn.y_ticks]
    assert 2 <= len(heights) <= 7
    assert all(min(heights) <= point.y <= max(heights) for point in drawn.lines["train"])
