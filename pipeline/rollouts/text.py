"""Prompts and completions as the text that scorers see."""

import json
import re
from typing import Any

from rewardline._pipeline.rollouts.reasoning import DEFAULT_MARKS, END_THINK, THINK, Marks
from rewardline._pipeline.rollouts.templates import PLURALS
from rewardline._pipeline.rollouts.types import Content, Message, Rollout, View
from rewardline._pipeline.rollouts.written_images import replace_written

_MEDIA = re.compile("image|screenshot|audio|video|file|document")
_WRITTEN = ("text", "content")  # the sources of an Anthropic document that are not files


def variables(rollout: Rollout, view: View, marks: Marks = DEFAULT_MARKS) -> dict[str, Any]:
    """What functions, templates and expressions may name."""
    return {
        "prompt": prompt_text(rollout.prompt),
        "completion": completion_text(rollout, view, marks),
        "messages": as_messages(rollout.prompt, "user") + as_messages(rollout.completion, "assistant"),
        "reference": rollout.reference,
        "metadata": rollout.metadata,
        "extra": rollout.extra,
        "length": rollout.length,
        "step": rollout.step,
        "split": rollout.split,
    }


def group_variables(each: list[dict[str, Any]]) -> dict[str, Any]:
    """From the variables of a group's rollouts, those of the whole group."""
    shared = {name: value for name, value in each[0].items() if name not in PLURALS}
    shared["prompts"] = [names["prompt"] for names in each]
    if len(set(shared["prompts"])) > 1:
        del shared["prompt"]  # the first rollout's would pass for everyone's
    return shared | {plural: [names[name] for names in each] for name, plural in PLURALS.items()}


def as_messages(content: Content, role: str) -> list[Message]:
    return [{"role": role, "content": content}] if isinstance(content, str) else content


def prompt_text(prompt: Content) -> str:
    if isinstance(prompt, str):
        return prompt
    if len(prompt) == 1 and prompt[0]["role"] == "user":
        return turn_text(prompt[0])
    return transcript(prompt)


def completion_text(rollout: Rollout, view: View, marks: Marks = DEFAULT_MARKS) -> str:
    if view == "answer":
        return _answer(rollout, marks)
    if view == "transcript" and not isinstance(rollout.completion, str):
        return transcript(rollout.completion)
    return generated_text(rollout.completion)


def generated_text(completion: Content) -> str:
    """All that the model wrote; tool results are not its work."""
    if isinstance(completion, str):
        return completion
    return "\n".join(turn_text(turn) for turn in completion if turn["role"] == "assistant")


def reasoning_opened_by(prompt: Content, marks: Marks = DEFAULT_MARKS) -> str:
    """The mark, such as `<think>`, if the completion starts inside reasoning that the prompt opened."""
    if isinstance(prompt, str):
        return marks.opened_by(prompt)
    return marks.unclosed(content_text(prompt[-1])) if prompt and prompt[-1]["role"] == "assistant" else ""


def turn_text(message: Message) -> str:
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    pieces = [f"{THINK}{reasoning}{END_THINK}" if isinstance(reasoning, str) else "", content_text(message)]
    return "\n".join(piece for piece in [*pieces, calls_text(message)] if piece)


def calls_text(message: Message) -> str:
    return "\n".join(map(_tool_call_text, tool_calls_of(message)))


def _answer(rollout: Rollout, marks: Marks) -> str:
    turns = [turn for turn in as_messages(rollout.completion, "assistant") if turn["role"] == "assistant"]
    texts = [content_text(turn) for turn in turns]
    opened = reasoning_opened_by(rollout.prompt, marks)
    if texts and opened and turn_text(turns[0]).startswith(texts[0]):
        texts[0] = opened + texts[0]
    for turn, text in zip(reversed(turns), reversed(texts), strict=True):
        # A turn that only calls tools says nothing; one cut off in its reasoning is an empty answer.
        if text or not tool_calls_of(turn):
            return marks.final_text(text)
    return ""


def transcript(messages: list[Message]) -> str:
    return "\n\n".join(f"{speaker(message)}: {turn_text(message)}" for message in messages)


def speaker(message: Message) -> str:
    """Anthropic's tools answer as `user`, and a judge should not take their words for the user's."""
    parts = message.get("content")
    from_tools = isinstance(parts, list) and parts and all(_kind(part) == "tool_result" for part in parts)
    return "tool" if from_tools and message["role"] == "user" else str(message["role"])


def content_text(message: Message) -> str:
    content = message.get("content") or ""
    return _parts_text([content] if isinstance(content, str) else content, message.get("role") == "tool")


def is_media(part: Any) -> bool:
    """Whether it is a part that cannot be shown as text."""
    if not isinstance(part, dict) or (_kind(part) == "document" and _kind(part.get("source")) in _WRITTEN):
        return False
    return bool(_MEDIA.search(_kind(part))) or any(map(part.get, ("image", "images", "image_url")))


def _kind(part: Any) -> str:
    return str(part.get("type") or "") if isinstance(part, dict) else ""


def _parts_text(parts: list[Any], from_tool: bool) -> str:
    """Pieces of text run on. Results and records stand apart, or a 4 and a 2 would read as 42."""
    blocks = [""]
    for part in parts:
        if _kind(part) == "tool_result":
            blocks += [_result_text(part), ""]
        elif _is_record(part, from_tool):
            blocks += [json.dumps(_without_media(part), ensure_ascii=False), ""]
        else:
            blocks[-1] += _part_text(part)
    text = "\n\n".join(filter(None, blocks))
    return replace_written(text, lambda _: "[image]") if from_tool else text


def _result_text(result: dict[str, Any]) -> str:
    content = result.get("content")
    text = _parts_text(content if isinstance(content, list) else [content], from_tool=True)
    return f"[error] {text}" if result.get("is_error") else text


def _is_record(part: Any, from_tool: bool) -> bool:
    """Data that is neither text nor media, such as a search's hits."""
    if part is None or isinstance(part, str) or is_media(part):
        return False
    if _kind(part) in ("search_result", "document"):
        return True
    if not isinstance(part, dict):
        return from_tool
    only_text = all(key in ("type", "text") or value is None for key, value in part.items())
    return from_tool and not ("text" in part and (only_text or _kind(part).endswith("text")))


def _without_media(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_media(each) for key, each in value.items()}
    return (
        [_without_media(each) for each in value if not is_media(each)] if isinstance(value, list) else value
    )


def _part_text(part: str | dict[str, Any] | None) -> str:
    if not isinstance(part, dict):
        return part or ""
    if part.get("type") in ("thinking", "reasoning"):
        return f"{THINK}{part.get('thinking') or part.get('text') or ''}{END_THINK}"
    return str(part.get("text") or part.get("refusal") or "")


def tool_calls_of(message: Message) -> list[dict[str, Any]]:
    """OpenAI's, its older `function_call`, and Anthropic's, which are parts of the content."""
    calls = list(message.get("tool_calls") or [])
    if isinstance(message.get("function_call"), dict):
        calls.append(message["function_call"])
    if isinstance(parts := message.get("content"), list):
        calls += [part for part in parts if isinstance(part, dict) and part.get("type") == "tool_use"]
    return calls


def _tool_call_text(call: dict[str, Any]) -> str:
    function = call["function"] if isinstance(call.get("function"), dict) else call
    arguments = function.get("arguments", function.get("input", {}))
    # Arguments that arrive as text stay as the model wrote them, malformed or not.
    written = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    name = json.dumps(function.get("name"), ensure_ascii=False)
    return f'<tool_call>{{"name": {name}, "arguments": {written}}}</tool_call>'
