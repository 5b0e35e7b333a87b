"""ShareGPT's turns, which have `from` and `value`, as chat messages."""

import json
from contextlib import suppress
from typing import Any

from rewardline._pipeline.rollouts.types import Message

_ROLES = {
    "system": "system",
    **dict.fromkeys(["human", "user"], "user"),
    **dict.fromkeys(["gpt", "chatgpt", "assistant", "model", "function_call"], "assistant"),
    **dict.fromkeys(["observation", "tool", "function", "function_response"], "tool"),
}


def role_of(turn: Any) -> Any:
    """Of a turn in either form. None if it names no known speaker."""
    if not isinstance(turn, dict):
        return None
    return turn.get("role") or _ROLES.get(_speaker(turn))


def from_sharegpt(turn: dict[str, Any]) -> Message:
    if (role := role_of(turn)) is None:
        raise ValueError(f"a turn is from {turn['from']!r:.50}; `from` should be one of {', '.join(_ROLES)}")
    if "value" not in turn:
        raise ValueError("a turn has `from` and no `value`")
    message = {key: value for key, value in turn.items() if key not in ("from", "value")} | {"role": role}
    if _speaker(turn) == "function_call" and (calls := _tool_calls(turn["value"])):
        return message | {"content": None, "tool_calls": calls}
    return message | {"content": turn["value"]}


def _speaker(turn: dict[str, Any]) -> str:
    return str(turn.get("from")).strip().lower()


def _tool_calls(value: Any) -> list[dict[str, Any]]:
    """None at all if they are malformed, and then the turn stays the text that the model wrote."""
    with suppress(ValueError, RecursionError, TypeError, KeyError):
        found = json.loads(value) if isinstance(value, str) else value
        return [
            {"type": "function", "function": {"name": call["name"], "arguments": call.get("arguments", {})}}
            for call in (found if isinstance(found, list) else [found])
        ]
    return []
