"""A prompt or completion as the blocks that a page shows. No text is dropped, and none is markup."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from rewardline._pipeline.common.json_values import to_json
from rewardline._pipeline.rollouts.image_places import is_image
from rewardline._pipeline.rollouts.reasoning import Marks
from rewardline._pipeline.rollouts.text import as_messages, tool_calls_of
from rewardline._pipeline.rollouts.types import Content, Message

_STORED_IMAGE = re.compile('"sha256:([0-9a-f]{64})"')
_FENCED = re.compile(r"(?ms)^(```.*?(?:^```[ ]*$|\Z))")
_TINY_IMAGE = re.compile('"(data:image/(?:png|jpeg|gif|webp);base64,[A-Za-z0-9+/=]+)"')


@dataclass(frozen=True)
class TextBlock:
    kind: Literal["text", "code", "reasoning", "call", "result", "image", "other"]
    text: str
    """For an image, its address on this site."""
    label: str = ""


@dataclass(frozen=True)
class ShownMessage:
    role: str
    turn: int | None
    """From 0, for the model's own messages."""
    blocks: list[TextBlock]


def shown_messages(content: Content, role: str, marks: Marks) -> list[ShownMessage]:
    shown, turns = [], 0
    for message in as_messages(content, role):
        own = message["role"] == "assistant"
        blocks = [block for block in _blocks(message, marks if own else None) if block.text or block.label]
        shown.append(ShownMessage(message["role"], turns if own else None, blocks))
        turns += own
    return shown


def _blocks(message: Message, marks: Marks | None) -> Iterator[TextBlock]:
    if isinstance(reasoning := message.get("reasoning_content") or message.get("reasoning"), str):
        yield TextBlock("reasoning", reasoning)
    yield from _parts(message.get("content"), "result" if message["role"] == "tool" else "text", marks)
    for call in tool_calls_of(message):
        function = call["function"] if isinstance(call.get("function"), dict) else call
        arguments = function.get("arguments", function.get("input", {}))
        yield TextBlock(
            "call",
            arguments if isinstance(arguments, str) else readable(arguments),
            str(function.get("name")),
        )


def _parts(content: Any, kind: Literal["text", "result"], marks: Marks | None) -> Iterator[TextBlock]:
    for part in content if isinstance(content, list) else [content or ""]:
        if isinstance(part, str):
            yield from _around_reasoning(part, marks) if marks else [TextBlock(kind, part)]
        elif not isinstance(part, dict):
            yield TextBlock("other", readable(part))
        elif is_image(part):
            yield _image(part)
        elif part.get("type") in ("thinking", "reasoning"):
            yield TextBlock("reasoning", str(part.get("thinking") or part.get("text") or ""))
        elif part.get("type") == "tool_result":
            yield from _parts(part.get("content"), "result", None)
        elif isinstance(text := part.get("text", part.get("refusal")), str):
            yield from _parts(text, kind, marks)
        elif part.get("type") != "tool_use":
            yield TextBlock("other", readable(part))


def _around_reasoning(text: str, marks: Marks) -> Iterator[TextBlock]:
    """The marks stay in view, since a format may be scored by them."""
    at = 0
    for start, end in marks.reasoning_spans(text):
        yield from _around_code(text[at:start])
        yield TextBlock("reasoning", text[max(at, start) : end])
        at = end + text.startswith("\n", end)
    yield from _around_code(text[at:])


def _around_code(text: str) -> Iterator[TextBlock]:
    """A block begins on a line of its own, which takes the place of one line break."""
    for at, piece in enumerate(_FENCED.split(text)):
        yield TextBlock("code" if at % 2 else "text", piece.removeprefix("\n") if at else piece)


def _image(part: dict[str, Any]) -> TextBlock:
    written = to_json(part)
    if stored := _STORED_IMAGE.search(written):
        return TextBlock("image", f"image?hash={stored[1]}")
    if tiny := _TINY_IMAGE.search(written):
        return TextBlock("image", tiny[1])
    return TextBlock("other", written, "an image that is not loaded, since the store does not hold it")


def readable(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def detail_entries(detail: str | None) -> list[dict[str, Any]]:
    """A score's detail as labelled texts: one entry, or one for each question that a judge was asked."""
    if detail and detail[0] in "[{":
        with suppress(ValueError, RecursionError):
            parsed = json.loads(detail)
            entries = parsed if isinstance(parsed, list) else [parsed]
            if entries and all(isinstance(entry, dict) and entry for entry in entries):
                return entries
    return [{"": detail}] if detail else []
