"""`type: tool_calls`: are the completion's calls the expected ones, in any order?"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from rewardline._pipeline.components.argument_text import same_argument
from rewardline._pipeline.components.verifier import Verifier
from rewardline._pipeline.rollouts.calls import (
    ToolCall,
    Untyped,
    calls_made,
    python_calls,
    read_call,
    written_calls,
)
from rewardline._pipeline.rollouts.decoding import BadReference, decoded, strict_json
from rewardline._pipeline.rollouts.text import tool_calls_of
from rewardline._pipeline.rollouts.types import Rollout

# A call that cannot be read, or that stands in prose, is still not a reply that calls nothing.
_ATTEMPTED_CALL = (
    r"(?<!`)(?:<tool_calls?>|<TOOLCALL>|\[TOOL_CALLS\]|<function=)"
    r"""|["']name["']\s*+:\s*+["'][\w.-]++["']\s*+,\s*+["'](?:arguments|parameters)["']\s*+:"""
)


@dataclass(frozen=True)
class _OneOf:
    values: list[Any]
    optional: bool = False


@dataclass(frozen=True)
class _ExpectedCall:
    name: str
    arguments: Mapping[str, Any]
    """Any value in it, at any depth, may be a _OneOf."""


class ToolCalls(Verifier):
    fingerprint = "tool_calls@1"

    type: Literal["tool_calls"]
    view: Literal["answer"] = "answer"
    score: Literal["all", "f1"] = "all"
    exact_strings: bool = False
    python_calls: bool = False

    def verify(self, rollout: Rollout) -> tuple[float, str]:
        expected, tools = _expected_calls(rollout.reference), _declared(rollout.metadata.get("tools"))
        made = calls_made(rollout, self.marks, python=self.python_calls)
        if not made:
            text = self.text(rollout)
            if not self.python_calls and python_calls(text):
                return 0.0, "its calls are in Python, which is read only with `python_calls: true`"
            if expected:
                return 0.0, f"no call, and {len(expected)} expected"
            if re.search(_ATTEMPTED_CALL, text):
                return 0.0, "it attempts a call, and none is expected"
            return (1.0, "no call, as expected") if text.strip() else (0.0, "no call, but no reply either")
        problems = [[self._problem(each, call, tools) for call in made] for each in expected]
        paired = _maximum_matching([[at for at, why in enumerate(row) if why is None] for row in problems])
        detail = f"{len(made)} made, {len(expected)} expected, {len(paired)} matched"
        spare = [at for at in range(len(made)) if at not in paired]
        missed = [at for at in range(len(expected)) if at not in paired.values()]
        if missed:
            name = expected[missed[0]].name
            nearest = min(spare, key=lambda at: not _is_named(made[at], name, tools), default=None)
            detail += f"; {name}: {'not called' if nearest is None else problems[missed[0]][nearest]}"
        if self.score == "f1":
            return 2 * len(paired) / (len(expected) + len(made)), detail
        return float(not spare and not missed), detail

    def _problem(self, expected: _ExpectedCall, call: ToolCall, tools: dict[str, Any]) -> str | None:
        if call.problem:
            return f"a call is unreadable, as {call.problem}"
        if not _is_named(call, expected.name, tools):
            return f"{call.name:.80} was called instead"
        schema = tools.get(expected.name) or tools.get(expected.name.replace(".", "_"))
        required, declared = _part(schema, "required"), _part(schema, "properties")
        for key, accepted in expected.arguments.items():
            if key not in call.arguments and isinstance(required, list) and key in required:
                return f"`{key}` is missing"
            if key in call.arguments and declared and _is_optional(accepted) and not _part(declared, key):
                return f"`{key}` is not a parameter"
        return self._difference(expected.arguments, call.arguments, schema)

    def _difference(self, expected: Mapping[str, Any], given: Mapping[str, Any], schema: Any) -> str | None:
        for key, value in given.items():
            if key not in expected:
                return f"`{key!s:.80}` is not expected"
            if not self._fits(expected[key], value, _part(_part(schema, "properties"), key)):
                return f"`{key}` cannot be {value!r:.80}"
        absent = (key for key, accepted in expected.items() if not (key in given or _is_optional(accepted)))
        return next((f"`{key}` is missing" for key in absent), None)

    def _fits(self, expected: Any, value: Any, schema: Any) -> bool:
        kind = _part(schema, "type")
        if isinstance(expected, _OneOf):
            is_empty = (value == "" and kind == "string") or (value == [] and kind in ("array", "tuple"))
            return (expected.optional and is_empty) or any(
                self._fits(each, value, schema) for each in expected.values
            )
        if isinstance(value, Untyped) and not isinstance(expected, str):
            value = _typed(value)
        if isinstance(expected, Mapping):
            return isinstance(value, Mapping) and self._difference(expected, value, schema) is None
        if isinstance(expected, list | tuple):
            return (
                isinstance(value, list | tuple)
                and len(value) == len(expected)
                and all(
                    self._fits(*pair, _part(schema, "items")) for pair in zip(expected, value, strict=True)
                )
            )
        if isinstance(expected, str) and isinstance(value, str) and not self.exact_strings:
            return value == expected or same_argument(expected, value)
        if kind in ("integer", "int") and isinstance(value, float) and not isinstance(expected, float):
            return False
        return isinstance(value, bool) == isinstance(expected, bool) and bool(value == expected)


def _is_named(call: ToolCall, name: str, tools: dict[str, Any]) -> bool:
    """Providers allow no dots in a name, and turn them into underscores."""
    is_another = name in tools and call.name in tools
    return call.name == name or (call.name == name.replace(".", "_") and not is_another)


def _is_optional(accepted: Any) -> bool:
    return isinstance(accepted, _OneOf) and accepted.optional


def _part(schema: Any, key: str) -> Any:
    return schema.get(key) if isinstance(schema, Mapping) else None


def _typed(text: str) -> Any:
    try:
        return strict_json({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return decoded(text)


def _maximum_matching(candidates: list[list[int]]) -> dict[int, int]:
    """From calls made to calls expected. Pairing greedily can use up the only call that fits a later one."""
    paired: dict[int, int] = {}

    def place(expected: int, tried: set[int]) -> bool:
        for made in sorted(candidates[expected], key=paired.__contains__):
            if made not in tried:
                tried.add(made)
                if made not in paired or place(paired[made], tried):
                    paired[made] = expected
                    return True
        return False

    for expected in range(len(candidates)):
        place(expected, set())
    return paired


def _declared(tools: Any) -> dict[str, Any]:
    """The schema of each tool's parameters."""
    tools = decoded(tools) or []
    entries = [decoded(tool) for tool in tools] if isinstance(tools, list) else [tools]
    functions = [_part(entry, "function") or entry for entry in entries]
    if not all(isinstance(function, Mapping) for function in functions):
        raise BadReference(f"`metadata.tools` should be a list of tool definitions, not {tools!r:.80}")
    declared = {}
    for function in functions:
        schema = decoded(function.get("parameters") or function.get("input_schema"))
        is_whole = isinstance(_part(schema, "type"), str) or _part(schema, "properties") is not None
        declared[str(function.get("name"))] = schema if is_whole else {"properties": schema}  # as in xLAM
    return declared


def _expected_calls(reference: Any) -> list[_ExpectedCall]:
    match given := decoded(reference):
        case str() if calls := written_calls(given) or python_calls(given):
            return [_exactly(call) for call in calls]
        case list() | tuple():
            return [call for entry in given for call in _expected_calls(entry)]
        case {"expected_action": inner} | {"type": "function_call_batch", "calls": [_, *_] as inner}:
            return _expected_calls(inner)
        case {"role": "assistant"} | {"type": "message"}:
            fields = [read_call(call) for call in tool_calls_of(dict(given))]
            return [_exactly(call) for call in fields or written_calls(str(given.get("content") or ""))]
        case {"name": str()} | {"function": {"name": str()}}:
            return [_exactly(read_call(given))]
        case {**entries} if len(entries) == 1:
            [(name, parameters)] = entries.items()
            if _lists_accepted(parameters):
                return [_ExpectedCall(str(name), _accepted(parameters, depth=0))]
    raise BadReference(f"the reference holds something that is not a tool call: {reference!r:.80}")


def _exactly(call: ToolCall) -> _ExpectedCall:
    if call.problem:
        raise BadReference(f"a call of the reference is unreadable, as {call.problem}")
    arguments = {
        key: _OneOf([str(value), _typed(value)]) if isinstance(value, Untyped) else value
        for key, value in call.arguments.items()
    }
    return _ExpectedCall(call.name, arguments)


def _lists_accepted(value: Any) -> bool:
    return isinstance(value, Mapping) and all(isinstance(each, list) and each for each in value.values())


def _accepted(value: Any, depth: int) -> Any:
    """BFCL's form, in which an object lists the accepted values of each key, and "" lets it be absent."""
    if isinstance(value, list):
        return [_accepted(each, depth) for each in value]
    if not _lists_accepted(value):
        return value
    choices = {
        key: _OneOf([_accepted(each, depth + 1) for each in values if each != ""], "" in values)
        for key, values in value.items()
    }
    # In an object within an object, BFCL's data means a list either way.
    return _OneOf([choices, value]) if depth > 1 else choices
