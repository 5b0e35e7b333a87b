"""Chat messages as items of OpenAI's Responses API."""

from typing import Any

from rewardline._pipeline.common.json_values import to_json
from rewardline._pipeline.rollouts.text import content_text, tool_calls_of
from rewardline._pipeline.rollouts.types import Message


def to_items(messages: list[Message], generated: bool = False) -> list[dict[str, Any]]:
    """Only their text and tool calls. `generated` is for a response's output, and not an input."""
    items: list[dict[str, Any]] = []
    for number, message in enumerate(messages):
        role, text, calls = message["role"], content_text(message), tool_calls_of(message)
        if role == "tool":
            call_id = message.get("tool_call_id") or _last_call_id(items)
            items.append({"type": "function_call_output", "call_id": str(call_id), "output": text})
        elif role == "assistant" and generated and (text or not calls):
            content = [{"type": "output_text", "text": text, "annotations": []}]
            items.append(
                {
                    "type": "message",
                    "id": f"msg_{number}",
                    "role": role,
                    "status": "completed",
                    "content": content,
                }
            )
        elif text or not calls:
            items.append({"type": "message", "role": role, "content": text})
        items += [_function_call(call, f"call_{number}_{at}") for at, call in enumerate(calls)]
    return items


def _function_call(call: dict[str, Any], default_id: str) -> dict[str, Any]:
    function = call["function"] if isinstance(call.get("function"), dict) else call
    arguments = function.get("arguments", function.get("input", {}))
    return {
        "type": "function_call",
        "call_id": str(call.get("id") or default_id),
        "name": str(function.get("name")),
        "arguments": arguments if isinstance(arguments, str) else to_json(arguments),
    }


def _last_call_id(items: list[dict[str, Any]]) -> str:
    return next((item["call_id"] for item in reversed(items) if item["type"] == "function_call"), "call")
