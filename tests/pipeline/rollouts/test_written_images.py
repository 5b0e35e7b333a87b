"""Images that a tool wrote into its text never reach a judge as base64."""

import base64
import json

import pytest

from rewardline._pipeline.common.logs import warn_once
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.judging.questions import questions_of
from rewardline._pipeline.rollouts.types import Rollout
from rewardline._pipeline.scoring.groups import check_group
from tests.support.images import as_base64, encoded, openai_part, text

JUDGE = {"type": "judge", "endpoints": ["main"], "prompt": "{{ completion }}", "view": "transcript"}
DONE = {"role": "assistant", "content": "Done."}
WRITINGS = {
    "bare": lambda data: json.dumps({"shot": base64.b64encode(data).decode()}),
    "url": lambda data: json.dumps({"shot": "data:image/png;base64," + base64.b64encode(data).decode()}),
    "wrapped": lambda data: json.dumps({"shot": base64.encodebytes(data).decode().strip()}),
    "escaped": lambda data: WRITINGS["url"](data).replace("/", "\\/").replace("=", "\\u003d"),
}


def asked(completion, **keys):
    warn_once.cache_clear()
    rubric = Rubric(components={"a": JUDGE | keys})
    [completion] = check_group(
        {"prompt": "Q", "completions": [completion]}, {}, {"default": rubric}
    ).completions
    [question] = questions_of("a", rubric.components["a"], [Rollout(0, "Q", completion)])
    return question.messages[-1]["content"]


def returned(result):
    return [{"role": "tool", "content": result}, DONE]


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "WEBP"])
@pytest.mark.parametrize("writing", WRITINGS)
def test_an_image_is_sent_as_one_or_left_out_with_a_warning(caplog, kind, writing):
    completion = returned(WRITINGS[writing](encoded(kind=kind)))
    url = f"data:image/{kind.lower()};base64,{as_base64(kind=kind)}"
    before, after = 'tool: {"shot": "', '"}\n\nassistant: Done.'
    image = {"type": "image_url", "image_url": {"url": url}}
    assert asked(completion, images="send") == [text(before), image, text(after)]
    assert asked(completion, images="omit") == f"{before}[image]{after}" and not caplog.messages
    assert asked(completion) == f"{before}[image]{after}" and "only its text goes to a" in caplog.text


def test_anthropics_results_and_records_are_read_too():
    result = {"type": "tool_result", "content": [text(f"{as_base64()}\nsaved"), {"shot": as_base64()}]}
    completion = [{"role": "user", "content": [result]}, DONE]
    assert asked(completion).startswith('tool: [image]\nsaved\n\n{"shot": "[image]"}')
    assert asked(completion, images="send").count(openai_part()) == 2


def test_an_image_that_is_cut_off_is_not_sent(caplog):
    question = asked(returned(as_base64()[:200] + "... (cut)"), images="send")
    assert question.startswith("tool: [image]... (cut)") and "cut off" in caplog.text


def test_other_text_stays(caplog):
    other = f"{base64.b64encode(b'no image' * 40).decode()} https://example.com/9j/{'a' * 80}"
    assert other in asked(returned(other))
    assert as_base64() in asked([{"role": "assistant", "content": as_base64()}]) and not caplog.messages
