"""Warnings of input that is valid, but that scorers will not see as its sender probably means them to."""

import re
from collections.abc import Iterable
from typing import Any

from rewardline._pipeline.common.logs import warn_once
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.image_places import images_in, map_images
from rewardline._pipeline.rollouts.text import is_media, prompt_text
from rewardline._pipeline.rollouts.types import Content, Message
from rewardline._pipeline.rollouts.written_images import map_written, written_url

# verl and chat templates leave these in the text, and carry the media beside it.
_PLACEHOLDER = re.compile(r"<(?:image|video|audio|start_of_image)>|<\|(?:image|video|audio)(?:_pad|_\d+)?\|>")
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
    conversations = [each for each in [prompt, *completions] if isinstance(each, list)]
    blind = [name for name, each in rubric.components.items() if each.overlooks_media]
    if blind and (
        any(_has_media(each) or _written_images(each) for each in conversations)
        or _PLACEHOLDER.search(prompt_text(prompt))
    ):
        warn_once(
            f"a group holds images or other media, but only its text goes to {', '.join(blind)}, so rollouts "
            "that differ only in those get the same score; give a judge `images: send`, or `images: omit` "
            "to say that this is meant"
        )
    if rubric.sends_images and _has_unsent_media(prompt, conversations):
        warn_once(
            "a group holds media that `images: send` cannot send: audio, video, a file, or an image that is "
            "not a part of a message; give a prompt's images as parts, or beside it as `images`"
        )
    if rubric.sends_images and not all(
        written_url(one) for each in conversations for one in _written_images(each)
    ):
        warn_once("a tool's result holds an image in base64 that is cut off, so a judge gets only `[image]`")
    if any(map(_has_server_tools, conversations)):
        warn_once(
            "a message holds the calls or results of tools that the provider ran, such as `server_tool_use`, "
            "and no view shows them; send them as `tool_use` and `tool_result` parts"
        )
    if any(map(_ends_in_a_tool_result, completions)) and (
        names := [name for name, each in rubric.components.items() if each.judges_final_text]
    ):
        warn_once(
            f"a completion ends in a tool's result, so the answer that goes to {', '.join(names)} is empty "
            "or is an earlier remark; `view: transcript` shows what happened"
        )


def _ends_in_a_tool_result(completion: Content) -> bool:
    """Anthropic's results and many environments' come as `user`."""
    return bool(completion) and not isinstance(completion, str) and completion[-1]["role"] != "assistant"


def _has_server_tools(messages: list[Message]) -> bool:
    return any(
        isinstance(part, dict) and str(part.get("type")).endswith(("_tool_use", "_tool_result"))
        for message in messages
        if isinstance(parts := message.get("content"), list)
        for part in parts
    )


def _has_unsent_media(prompt: Content, conversations: list[list[Message]]) -> bool:
    if _PLACEHOLDER.search(prompt_text(prompt)) and not images_in(prompt):
        return True
    return any(_has_media(map_images(each, lambda _: None)) for each in conversations)


def _written_images(messages: list[Message]) -> list[str]:
    found: list[str] = []

    def note(written: str) -> str:
        found.append(written)
        return ""

    map_written(map_images(messages, lambda _: None), note)
    return found


def _has_media(parts: Iterable[Any]) -> bool:
    """Of messages, or of their parts. A tool's result may have parts of its own."""
    return any(
        is_media(part) or (isinstance(part.get("content"), list) and _has_media(part["content"]))
        for part in parts
        if isinstance(part, dict)
    )
