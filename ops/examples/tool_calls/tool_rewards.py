"""Three scores for tool calls. `completion` shows each call in tags, however the trainer sent it."""

import json
import re
from typing import Any

from jsonschema import Draft202012Validator

REASONING = re.compile(r"<think>.*?</think>", re.DOTALL)
CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)


def correctness(completion: str, reference: list[dict[str, Any]]) -> bool:
    """The calls are those of the reference, in any order."""
    unmatched = _calls(completion)
    for expected in reference:
        if expected not in unmatched:
            return False
        unmatched.remove(expected)
    return not unmatched


def schema_valid(completion: str, metadata: dict[str, Any]) -> bool | None:
    """Each call names a tool on offer, and its arguments fit. With no call, this does not apply."""
    tools = [tool.get("function", tool) for tool in metadata["tools"]]
    schemas = {tool["name"]: Draft202012Validator(tool["parameters"]) for tool in tools}
    fits = [
        call is not None and call["name"] in schemas and schemas[call["name"]].is_valid(call["arguments"])
        for call in _calls(completion)
    ]
    return all(fits) if fits else None


def only_calls(completion: str) -> bool:
    """Besides its reasoning, the model wrote calls and nothing else."""
    rest, calls = CALL.subn("", REASONING.sub("", completion))
    return calls > 0 and not rest.strip()


def _calls(completion: str) -> list[dict[str, Any] | None]:
    return [_call(text) for text in CALL.findall(REASONING.sub("", completion))]


def _call(text: str) -> dict[str, Any] | None:
    """A malformed call is the model's fault, so it must give a low score and not a failure."""
    try:
        written = json.loads(text)
    except (ValueError, RecursionError):
        return None
    match written:
        case {"name": str(name), "arguments": arguments}:
            return {"name": name, "arguments": arguments}
    return None
