import json

import pytest

from rewardline._pipeline.common.logs import warn_once
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.scoring.groups import check_group
from tests.support.images import openai_part, user

JUDGE = {"type": "judge", "endpoints": ["main"], "prompt": "{{ completion }}"}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
SHOWN = [{"role": "user", "content": [IMAGE, {"type": "text", "text": "What is it?"}]}]
FETCHED = [{"role": "user", "content": [{"type": "tool_result", "content": [{"type": "image"}]}]}]
SCREEN = {"type": "computer_screenshot", "image_url": "data:image/png;base64,AAAA"}
TURNS = [{"role": "assistant", "content": "4"}]
UNFINISHED = [{"role": "assistant", "tool_calls": [{"name": "add"}]}, {"role": "tool", "content": "4"}]


@pytest.mark.parametrize(
    ("component", "prompt", "completion", "warning"),
    [
        (JUDGE, SHOWN, "4", "only its text goes to a,"),
        (JUDGE, "q", FETCHED + TURNS, "only its text goes to a,"),
        ({"type": "reward_model", "model": "m"}, SHOWN, "4", "only its text goes to a,"),
        (JUDGE, "<image>q", "4", "only its text goes to a,"),
        (JUDGE, [{"role": "user", "content": "<image>q"}], "4", "only its text goes to a,"),
        (JUDGE, "q", [{"type": "computer_call_output", "output": SCREEN}, *TURNS], "only its text goes"),
        (JUDGE, "q", json.dumps(TURNS[0]), "completions: holds chat messages"),
        (JUDGE, "q", '{"role": "engineer", "name": "Ada"}', None),
        (JUDGE | {"images": "omit"}, SHOWN, "4", None),
        (JUDGE | {"images": "send"}, user(openai_part(), "<image>q"), "4", None),
        (JUDGE | {"images": "send"}, "<image>q", "4", "`images: send` cannot send"),
        (JUDGE | {"images": "send"}, user({"type": "input_audio"}), "4", "`images: send` cannot send"),
        (JUDGE, "q", UNFINISHED, "ends in a tool's result, so the answer that goes to a "),
        ({"type": "reward_model", "model": "m"}, "q", UNFINISHED, "ends in a tool's result"),
        (JUDGE | {"view": "transcript"}, "q", UNFINISHED, None),
        (JUDGE, "q", UNFINISHED + TURNS, None),
        (JUDGE, "q", [{"role": "assistant", "content": [{"type": "server_tool_use"}]}], "the provider ran"),
        (JUDGE, user({"type": "document", "source": {"type": "text", "data": "a"}}), "4", None),
        ({"type": "math"}, SHOWN, "4", None),
        (JUDGE, "q", json.dumps(TURNS), "completions: holds chat messages written out as text"),
        (JUDGE, json.dumps(TURNS, sort_keys=True, indent=1), "4", "prompt: holds chat messages"),
        (JUDGE, "q", repr(TURNS), "completions: holds chat messages"),
        (JUDGE, "q", '[{"name": "add"}]', None),
    ],
)
def test_what_scorers_will_not_see_is_told_once(caplog, component, prompt, completion, warning):
    warn_once.cache_clear()
    for _ in range(2):
        rubrics = {"default": Rubric(components={"a": component})}
        check_group({"prompt": prompt, "completions": [completion]}, {}, rubrics)
    assert [warning in message for message in caplog.messages] == ([True] if warning else [])
