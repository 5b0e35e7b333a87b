"""Warnings of input that is valid, but that scorers will not see as its sender probably means them to."""

import logging
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.types import Content

log = logging.getLogger("rewardline")

_MEDIA = re.compile("image|audio|video|file|document")
_MESSAGES_AS_TEXT = re.compile(r"""\s*+\[\s*+\{(?:\s*+["']content["'].*?)?\s*+["']role["']\s*+:""", re.DOTALL)


@lru_cache(1024)
def warn_once(warning: str) -> None:
    log.warning("%s", warning)


def warn_of_unseen_input(prompt: Content, completions: list[Content], rubric: Rubric) -> None:
    for key, contents in [("prompt", [prompt]), ("completions", completions)]:
        if any(isinstance(each, str) and _MESSAGES_AS_TEXT.match(each) for each in contents):
            warn_once(
                f"{key}: holds chat messages written out as text, which are scored as that raw text; "
                "parse them, and send a list of messages"
            )
    blind = [name for name, each in rubric.components.items() if each.overlooks_media]
    if blind and any(isinstance(each, list) and _has_media(each) for each in [prompt, *completions]):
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
        for part in parts
        if isinstance(part, dict)
    )
