import json

import pytest

from tests.support.rules import outcome, score


def call(name="geo.area", **arguments):
    return {"name": name, "arguments": arguments}


def tagged(*calls):
    return "".join(f"<tool_call>\n{json.dumps(each)}\n</tool_call>" for each in calls)


RIGHT = call(side=2, unit="cm")
ENCODED = {"name": "geo.area", "arguments": json.dumps(RIGHT["arguments"])}
MESSAGE = {"role": "assistant", "content": None, "tool_calls": [{"type": "function", "function": ENCODED}]}
XML = (
    "<function=geo.area>\n<parameter=side>\n2\n</parameter>\n<parameter=unit>\ncm\n</parameter>\n</function>"
)


@pytest.mark.parametrize(
    "reference",
    [
        [RIGHT],
        json.dumps([RIGHT]),
        {"type": "function_call", **ENCODED},
        {"expected_action": {"type": "function_call_batch", "calls": [{"type": "function_call", **ENCODED}]}},
        MESSAGE,
        [{"geo.area": {"side": [2], "unit": ["m", "cm"], "round": ["", 2]}}],
        tagged(RIGHT),
        f"<tool_call>{XML}</tool_call>",
        ["geo.area(side=2, unit='cm')"],
    ],
)
def test_each_form_of_reference(reference):
    replies = tagged(RIGHT), tagged(call(side=3, unit="cm")), tagged(RIGHT, RIGHT), "Four."
    assert [score("tool_calls", reference, reply) for reply in replies] == [1, 0, 0, 0]


@pytest.mark.parametrize(
    "reference",
    [None, "", "area", {}, [{"f": {"a": 1}}], [{"name": "f", "arguments": "{"}], [3], {"name": "f", "a": 1}],
)
def test_a_reference_that_is_not_understood(reference):
    assert score("tool_calls", reference, "No call.") == "invalid"


@pytest.mark.parametrize(
    ("completion", "expected"),
    [
        ([MESSAGE, {"role": "tool", "content": tagged(RIGHT)}, {"role": "assistant", "content": "4"}], 1),
        (
            [
                {
                    "role": "assistant",
                    "content": [{"type": "tool_use", "name": "geo_area", "input": RIGHT["arguments"]}],
                }
            ],
            1,
        ),
        (f"<think>{tagged(call(side=9))}</think>Let me see. {tagged(RIGHT)}<|im_end|>", 1),
        (f"<tool_call>\n{XML}\n</tool_call>", 1),
        (f"[TOOL_CALLS]{json.dumps([RIGHT])}</s>", 1),
        (f"[TOOL_CALLS]geo.area[ARGS]{ENCODED['arguments']}", 1),
        (f"```json\n{json.dumps([RIGHT])}\n```", 1),
        ('<|python_tag|>{"name": "geo.area", "parameters": {"side": 2, "unit": "cm"}}<|eom_id|>', 1),
        (f"<think>{tagged(RIGHT)}</think>Four.", 0),
        (tagged(RIGHT) + "<tool_call>{", 0),
        ('<tool_call>{"name": "geo.area", "arguments": {"side": 1, "side": 2, "unit": "cm"}}</tool_call>', 0),
        (tagged(call(side=2)), 0),
        (tagged(call(side=2, unit="cm", more=1)), 0),
    ],
)
def test_each_form_of_completion(completion, expected):
    assert score("tool_calls", [RIGHT], completion) == expected


@pytest.mark.parametrize(
    ("accepted", "kind", "value", "expected"),
    [
        (["New York, NY"], "string", "new_york ny", 1),
        (["1.5"], "string", "15", 0),
        (["-4"], "string", "4", 0),
        *((["2*3"], "string", wrong, 0) for wrong in ("2/3", "23", "2^3", "2-3")),
        *((["x**2"], "string", wrong, 0) for wrong in ("x*2", "x/2", "x2")),
        (["x + y - z"], "string", "x + y / z", 0),
        (["10-2"], "string", "10/2", 0),
        (["1, 2"], "string", "12", 0),
        (["2023-1-11"], "string", "2023-11-1", 0),
        (["3x**2 + 2x - 1"], "string", "3*x^2+2*x-1", 1),
        (["2023-01-11"], "string", "2023/01/11", 1),
        (["555-123-4567"], "string", "5551234567", 1),
        (["1,000 m"], "string", "1000m", 1),
        (["F-16"], "string", "f16", 1),
        (["*"], "string", "/", 0),
        (["x", ""], "string", "", 1),
        ([1.0], "float", 1, 1),
        ([[1.0, 2.0]], "array", [1, 2], 1),
        ([[1, 2]], "array", [2, 1], 0),
        ([1], "integer", 1.0, 0),
        ([1], "integer", True, 0),
        ([[True]], "array", [1], 0),
        ([1], "integer", "1", 0),
        ([1, ""], "integer", "", 0),
        ([{"a": [1, 2], "b": ["", 3]}], "dict", {"a": 2}, 1),
        ([{"a": [1, 2]}], "dict", {"a": [1, 2]}, 0),
        ([[{"a": ["x"]}]], "array", [{"a": "X"}], 1),
    ],
)
def test_values(accepted, kind, value, expected):
    tools = [
        {"type": "function", "function": {"name": "f", "parameters": {"properties": {"p": {"type": kind}}}}}
    ]
    made = tagged(call("f", p=value))
    assert score("tool_calls", [{"f": {"p": accepted}}], made, metadata={"tools": tools}) == expected


def test_a_parameter_that_the_tool_requires_cannot_be_left_out():
    tools = [{"name": "f", "parameters": {"type": "dict", "properties": {"p": {}}, "required": ["p"]}}]
    found = outcome("tool_calls", [{"f": {"p": [1, ""]}}], tagged(call("f")), metadata={"tools": tools})
    assert (found.score, found.detail) == (0, "1 made, 1 expected, 0 matched; f: `p` is missing")


def test_calls_are_paired_by_maximum_matching():
    reference = [{"f": {"p": [1, 2]}}, {"f": {"p": [1]}}]
    assert score("tool_calls", reference, tagged(call("f", p=1), call("f", p=2))) == 1
    assert (
        score("tool_calls", reference, tagged(call("f", p=2), call("f", p=2), call("g")), score="f1") == 0.4
    )


@pytest.mark.parametrize("reference", [[], {"type": "message", "content": "Hello."}])
def test_where_no_call_is_expected_a_reply_is(reference):
    replies = "Hi.", '{"name": "Ada"}', "", tagged(RIGHT), "<tool_call>{", "[f(a=1)]"
    assert [score("tool_calls", reference, reply, score="f1") for reply in replies] == [1, 1, 0, 0, 0, 0]


def test_exact_strings():
    assert score("tool_calls", [RIGHT], tagged(call(side=2, unit="CM")), exact_strings=True) == 0


def test_python_calls_are_read_on_request_and_never_run(tmp_path):
    written = "[geo.area(side=2, unit='cm')]<end_of_turn>"
    assert "python_calls: true" in outcome("tool_calls", [RIGHT], written).detail
    assert score("tool_calls", [RIGHT], written, python_calls=True) == 1
    opens = f"[geo.area(side=open({str(tmp_path / 'made')!r}, 'w'), unit='cm')]"
    assert score("tool_calls", [RIGHT], opens, python_calls=True) == 0
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("completion", "expected"),
    [
        ("<tool_call>", 0),
        ('<function=f>{"x": 1}</function>', 0),
        ('{"name": "f", "arguments": {"x": 1}', 0),
        ('Sure: {"name": "f", "parameters": {}}', 0),
        ('{"name": "Bob", "age": 3}', 1),
        ("No tool fits, so I write no `<tool_call>`.", 1),
    ],
)
def test_a_botched_call_does_not_pass_for_no_call(completion, expected):
    assert score("tool_calls", [], completion) == expected


def test_an_empty_call_beside_a_right_one_is_a_call_too():
    replies = tagged(RIGHT) + "<tool_call>", tagged(RIGHT) + "<tool_call>\n</tool_call>"
    assert [score("tool_calls", [RIGHT], reply) for reply in replies] == [0, 0]
