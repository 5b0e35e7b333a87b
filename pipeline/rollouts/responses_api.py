"""Items of OpenAI's Responses API as chat messages."""

from typing import Any

from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.common.json_values import to_json
from rewardline._pipeline.rollouts.types import Content, Message

_TEXT_PARTS = ("text", "input_text", "output_text", "summary_text", "reasoning_text")


def to_chat(items: str | list[Any]) -> Content:
    """Text and chat messages come back as they are. The items of one model turn become one message."""
    if not isinstance(items, list) or not any(map(_is_item, items)):
        return items
    messages: list[Message] = []
    for number, item in enumerate(items, 1):
        if not isinstance(item, dict):
            raise InputError(f"message {number} should be an object with a `role`")
        kind = str(item.get("type") or "message")
        if isinstance(item.get("role"), str) and not kind.endswith(("reasoning", "_call", "_call_output")):
            _add_message(messages, item)
        elif kind == "reasoning":
            turn = _turn(messages, ended_by=("content", "tool_calls"))
            if text := _reasoning(item):
                turn["reasoning_content"] = "\n\n".join(filter(None, [turn.get("reasoning_content"), text]))
        elif kind.endswith("_call"):
            _turn(messages, ended_by=()).setdefault("tool_calls", []).append(_tool_call(item))
            if item.get("output") is not None:  # a tool that the provider ran
                messages.append(_tool_result(item))
        elif kind.endswith("_call_output"):
            messages.append(_tool_result(item))
        elif kind != "mcp_list_tools":
            raise InputError(
                f"message {number} should have a `role`, or be reasoning, a tool call or a tool's output"
            )
    return messages


def _is_item(item: Any) -> bool:
    return (
        isinstance(item, dict)
        and item.get("type") is not None
        and (item["type"] == "message" or item.get("role") is None)
    )


def _add_message(messages: list[Message], item: dict[str, Any]) -> None:
    message = {key: value for key, value in item.items() if key not in ("type", "id", "status")}
    if "content" in message:
        message["content"] = _content(message["content"])
    if item["role"] == "assistant" and "content" in message:
        _turn(messages, ended_by=("content", "tool_calls")).update(message)
    else:
        # Open models' chat templates know no `developer`.
        messages.append(message | {"role": "system"} if item["role"] == "developer" else message)


def _turn(messages: list[Message], ended_by: tuple[str, ...]) -> Message:
    """The assistant message under way, or a new one if that already has one of these keys."""
    last: dict[str, Any] = messages[-1] if messages else {"role": None}
    if last["role"] != "assistant" or any(last.get(key) is not None for key in ended_by):
        messages.append({"role": "assistant", "content": None})
    elif not isinstance(calls := last.get("tool_calls"), list | None):
        raise InputError("the `tool_calls` of a message should be a list of objects")
    elif "tool_calls" in last:
        last["tool_calls"] = list(calls or [])  # not the caller's own list
    return messages[-1]


def _content(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    parts = [{"type": "text", "text": part["text"]} if _is_text(part) else part for part in content]
    return "".join(part["text"] for part in parts) if all(map(_is_text, parts)) else parts


def _is_text(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in _TEXT_PARTS and isinstance(part.get("text"), str)


def _reasoning(item: dict[str, Any]) -> str:
    parts = item.get("content") or item.get("summary") or []
    if not isinstance(parts, list):
        return str(parts)
    return "\n\n".join(part["text"] for part in parts if _is_text(part))


def _tool_call(item: dict[str, Any]) -> dict[str, Any]:
    given: Any = next(
        (item[key] for key in ("arguments", "input", "action") if item.get(key) is not None), {}
    )
    # A custom tool's `input` is free text, and so not yet JSON.
    arguments = given if isinstance(item.get("arguments"), str) else to_json(given)
    name = item.get("name") or item["type"].removesuffix("_call")
    return {"id": _call_id(item), "type": "function", "function": {"name": name, "arguments": arguments}}


def _tool_result(item: dict[str, Any]) -> Message:
    output = item.get("output")
    if isinstance(output, dict) and output.get("type") in ("computer_screenshot", "input_image"):
        output = [output]
    parts = isinstance(output, list) and all(isinstance(part, dict) and "type" in part for part in output)
    content = _content(output) if parts or isinstance(output, str | None) else to_json(output)
    return {"role": "tool", "tool_call_id": _call_id(item), "content": content}


def _call_id(item: dict[str, Any]) -> Any:
    return item.get("call_id") or item.get("id")
