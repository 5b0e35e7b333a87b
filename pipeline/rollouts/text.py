"""Prompts and completions as the text that scorers see."""

import json
from typing import Any

from rewardline._pipeline.rollouts.reasoning import DEFAULT_MARKS, END_THINK, THINK, Marks
from rewardline._pipeline.rollouts.templates import PLURALS
from rewardline._pipeline.rollouts.types import Content, Message, Rollout, View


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
    return "\n\n".join(f"{message['role']}: {turn_text(message)}" for message in messages)


def content_text(message: Message) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(_part_text(part) for part in content)


def _part_text(part: str | dict[str, Any]) -> str:
    if isinstance(part, str):
        return part
    match part.get("type"):
        case "thinking" | "reasoning":
            return f"{THINK}{part.get('thinking') or part.get('text') or ''}{END_THINK}"
        case "tool_result":
            result = part.get("content")
            parts = result if isinstance(result, list) else [result]
            return "".join(_part_text(each) for each in parts if isinstance(each, str | dict))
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
