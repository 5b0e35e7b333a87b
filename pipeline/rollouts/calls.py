"""The tool calls that a completion makes, as fields of its messages or written out in its text."""

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from rewardline._pipeline.common.errors import first_line
from rewardline._pipeline.rollouts.decoding import json_values, python_expression, strict_json, unfenced
from rewardline._pipeline.rollouts.reasoning import Marks
from rewardline._pipeline.rollouts.text import as_messages, content_text, reasoning_opened_by, tool_calls_of
from rewardline._pipeline.rollouts.types import Rollout

# Hermes and Qwen, Nemotron, Mistral. In backticks it is a mention.
_OPENING = r"(?<!`)(?:<tool_calls?>|<TOOLCALL>|\[TOOL_CALLS\])"
_CLOSING = r"</tool_calls?>|</TOOLCALL>"
_ARGUMENTS = ("arguments", "parameters", "input", "args")


class Untyped(str):
    """An argument in Qwen's XML, where `5` may be a number or text."""


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Mapping[str, Any]
    problem: str | None = None
    """Why it cannot be read. It still counts as a call."""


def calls_made(rollout: Rollout, marks: Marks, *, python: bool) -> list[ToolCall]:
    """Those of every turn. A call inside reasoning is only thought about."""
    calls: list[ToolCall] = []
    opened = reasoning_opened_by(rollout.prompt, marks)
    for turn in as_messages(rollout.completion, "assistant"):
        if turn["role"] != "assistant":
            continue
        # Some servers leave the text of a call in the content that they parsed it from.
        if fields := tool_calls_of(turn):
            calls += map(read_call, fields)
        else:
            reasons_apart = turn.get("reasoning_content") or turn.get("reasoning")
            text = marks.final_text(("" if reasons_apart else opened) + content_text(turn))
            calls += written_calls(text) or (python_calls(text) if python else [])
        opened = ""
    return calls


def read_call(call: Any) -> ToolCall:
    if isinstance(call, Mapping) and isinstance(call.get("function"), Mapping):
        call = call["function"]
    if not (isinstance(call, Mapping) and isinstance(name := call.get("name"), str) and name):
        return ToolCall("", {}, "it has no name")
    key = next((key for key in _ARGUMENTS if key in call), None)
    if key is None and call.keys() - {"name", "type", "id", "call_id"}:
        return ToolCall(name, {}, "it has no `arguments`")
    arguments = {} if key is None or call[key] in (None, "") else call[key]
    try:
        arguments = strict_json(arguments) if isinstance(arguments, str) else arguments
    except ValueError as error:
        return ToolCall(name, {}, f"its arguments are not JSON: {first_line(error)}")
    if not isinstance(arguments, Mapping):
        return ToolCall(name, {}, "its arguments are not an object")
    return ToolCall(name, arguments)


def written_calls(text: str) -> list[ToolCall]:
    """Those between a chat template's tags, or those of a text that is nothing but calls in JSON."""
    if blocks := re.split(_OPENING, text)[1:]:
        return [call for block in blocks for call in _block(re.split(_CLOSING, block, maxsplit=1)[0].strip())]
    try:
        values = list(_flattened(json_values(unfenced(text))))
    except ValueError:
        return []
    # Any JSON may have a `name`.
    keys = (*_ARGUMENTS, "function")
    is_calls = any(isinstance(value, dict) and not value.keys().isdisjoint(keys) for value in values)
    return [read_call(value) for value in values] if is_calls else []


def python_calls(text: str) -> list[ToolCall]:
    """Those of a text that is nothing but `[f(a=1), g()]`."""
    if not re.match(r"\[?\s*+[\w.]++\(", text := unfenced(text)):
        return []
    try:
        whole = python_expression(text)
    except ValueError:
        return []
    nodes = whole.elts if isinstance(whole, ast.List | ast.Tuple) else [whole]
    return [_python_call(node) for node in nodes] if any(isinstance(n, ast.Call) for n in nodes) else []


def _python_call(node: ast.expr) -> ToolCall:
    try:
        if isinstance(node, ast.Call) and not node.args:
            arguments = {each.arg: ast.literal_eval(each.value) for each in node.keywords if each.arg}
            if len(arguments) == len(node.keywords):
                return ToolCall(ast.unparse(node.func), arguments)
    except (ValueError, TypeError, RecursionError):
        pass
    return ToolCall("", {}, "its arguments are not literals, each named once")


def _block(text: str) -> list[ToolCall]:
    if not text:
        return [ToolCall("", {}, "it is empty")]
    if text.startswith("<function="):
        return [_xml_call(each.strip()) for each in text.split("<function=")[1:]]
    if named := re.match(r"([\w.-]++)\[ARGS\]", text):
        return [read_call({"name": named[1], "arguments": text[named.end() :]})]
    try:
        return [read_call(value) for value in _flattened(json_values(unfenced(text)))]
    except ValueError as error:
        return [ToolCall("", {}, f"it is not JSON: {first_line(error)}")]


def _xml_call(text: str) -> ToolCall:
    name, _, body = text.partition(">")
    before, *parameters = body.removesuffix("</function>").split("<parameter=")
    found = [re.fullmatch(r"([^>]++)>\n?(.*)</parameter>", each.rstrip(), re.S) for each in parameters]
    arguments = {each[1]: Untyped(each[2].removesuffix("\n")) for each in found if each}
    if before.strip() or len(arguments) < len(parameters) or not body.endswith("</function>"):
        return ToolCall(name, {}, "its tags are malformed")
    return ToolCall(name, arguments)


def _flattened(values: list[Any]) -> Iterator[Any]:
    for value in values:
        yield from value if isinstance(value, list) else [value]
