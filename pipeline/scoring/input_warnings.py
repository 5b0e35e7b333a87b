"""Warnings of input that is valid, but that scorers will not see as its sender probably means them to."""

import re
from collections.abc import Iterable
from typing import Any

from rewardline._pipeline.common.logs import warn_once
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.text import prompt_text
from rewardline._pipeline.rollouts.types import Content

_MEDIA = re.compile("image|screenshot|audio|video|file|document")
# verl and chat templates leave these in the text, and carry the media beside it.
_PLACEHOLDER = re.compile(r"<(?:image|video|audio|start_of_image)>|<\|(?:image|video|audio)(?:_pad|_\d+)?\|>")
# A tool's output that is one object, such as a screenshot, becomes JSON text.
_MEDIA_AS_TEXT = re.compile(r'"type": ?"(?:computer_screenshot|input_image)"')
_MESSAGES_AS_TEXT = re.compile(
    r"""\s*+\[?\s*+\{(?:\s*+["']content["'].*?)?\s*+["']role["']\s*+:"""
    r"""\s*+["'](?:system|developer|user|assistant|tool|human|model)["']""",
    re.DOTALL,
)


def warn_of_unseen_input(prompt: Content, completions: list[Content], rubric: Rubric) -> None:
    for key, contents in [("prompt", [prompt]), ("completions", completions)]:
        if any(isinstance(each, str) and _MESSAGES_AS_TEXT.match(each) for each in contents):
            warn_once(
                f"{key}: holds chat messages written out as text, which are scored as that raw text; "
                "parse them, and send a list of messages"
            )
    blind = [name for name, each in rubric.components.items() if each.overlooks_media]
    conversations = [each for each in [prompt, *completions] if isinstance(each, list)]
    if blind and (any(map(_has_media, conversations)) or _PLACEHOLDER.search(prompt_text(prompt))):
        warn_once(
            f"a group holds images or other media, but only its text goes to {', '.join(blind)}, so rollouts "
            "that differ only in those get the same score; `images: omit` on a judge says that this is meant"
        )


def _has_media(parts: Iterable[Any]) -> bool:
    """Of messages, or of their parts. A tool's result may have parts of its own."""
    return any(
        _MEDIA.search(str(part.get("type", "")))
        or any(part.get(key) for key in ("image", "images", "image_url"))
        or (isinstance(part.get("content"), list) and _has_media(part["content"]))
        or (part.get("role") == "tool" and _MEDIA_AS_TEXT.search(str(part.get("content"))))
        for part in parts
        if isinstance(part, dict)
    )
