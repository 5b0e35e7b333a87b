"""A trainer's images. They travel only if a judge is to see them, since encoding and storing them is slow."""

from collections.abc import Mapping
from typing import Any

from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.image_places import IMAGE_COLUMNS, map_images, with_images
from rewardline._pipeline.rollouts.images import ImageError, image_part
from rewardline._pipeline.rollouts.text import reasoning_opened_by

_OTHER_MEDIA = ("video", "audio")


def carried(rubric: Rubric, content: Any) -> Any:
    """Messages without objects. Of a sound, a video or an image that no judge sees, only the type is kept."""
    if not isinstance(content, list):
        return content
    try:
        content = map_images(content, image_part if rubric.sends_images else _placeholder)
    except ImageError as error:
        raise InputError(f"a message {error}") from None
    return [
        {**message, "content": [_placeholder(part) if _is_other(part) else part for part in parts]}
        if isinstance(message, Mapping) and isinstance(parts := message.get("content"), list)
        else message
        for message in content
    ]


def images_of(row: Mapping[str, Any]) -> Any:
    return next((row[name] for name in IMAGE_COLUMNS if row.get(name) is not None), None)


def beside(rubric: Rubric, prompt: Any, images: Any) -> Any:
    """The prompt with the images that its trainer keeps beside it. They replace any that it names."""
    if not rubric.sends_images or images is None or (isinstance(images, list | tuple) and not images):
        return prompt
    try:
        messages = with_images(map_images(prompt, lambda _: {"type": "image"}), images)
    except ImageError as error:
        raise InputError(f"images: {error}") from None
    if isinstance(prompt, str) and isinstance(messages, list) and (opened := reasoning_opened_by(prompt)):
        return [*messages, {"role": "assistant", "content": opened}]
    return messages


def _is_other(part: Any) -> bool:
    return isinstance(part, Mapping) and part.get("type") in _OTHER_MEDIA


def _placeholder(part: Any) -> Any:
    if not isinstance(part, Mapping):
        return {"type": "image"}
    return {"type": part["type"]} if part.get("type") in ("image", "image_pil", *_OTHER_MEDIA) else part
