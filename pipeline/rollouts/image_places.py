"""Where images stand in chat messages."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from rewardline._pipeline.rollouts.images import ImageError, Part, image_part, is_image_object
from rewardline._pipeline.rollouts.types import Content

IMAGE_COLUMNS = ("images", "image")
_TYPES = ("image", "image_url", "image_pil", "input_image", "output_image", "computer_screenshot")
_PLACEHOLDER = "<image>"


def is_image(part: Any) -> bool:
    if not isinstance(part, Mapping):
        return is_image_object(part)
    if kind := part.get("type"):
        return kind in _TYPES
    return any(part.get(key) is not None for key in ("image", "image_url", "bytes"))


def map_images(content: Any, change: Callable[[Any], Any]) -> Any:
    """Messages with each image part changed, those in tools' results too. Text comes back as it is."""
    if not isinstance(content, list | tuple):
        return content
    return [_within(message, change) for message in content]


def _within(holder: Any, change: Callable[[Any], Any]) -> Any:
    if not isinstance(holder, dict):
        return holder
    for key in ("content", "output"):
        if isinstance(parts := holder.get(key), list | tuple):
            changed = [change(part) if is_image(part) else _within(part, change) for part in parts]
            return holder | {key: changed}
    return holder


def images_in(content: Content) -> list[Any]:
    found: list[Any] = []
    map_images(content, found.append)
    return found


def holds_image_object(value: Any) -> bool:
    if getattr(value, "dtype", None) == "object":  # a data frame's list
        value = value.tolist()
    if isinstance(value, Mapping | list | tuple):
        return any(map(holds_image_object, value.values() if isinstance(value, Mapping) else value))
    return is_image_object(value)


def with_images_as_json(content: Any) -> Any:
    """PIL images and bytes become parts. Parts that are JSON already stay as they were written."""
    return map_images(content, lambda part: image_part(part) if holds_image_object(part) else part)


def with_images(prompt: Content, images: Any) -> Content:
    """A prompt with the image or images that a dataset keeps beside it.

    They take the places of its `<image>` marks or empty image parts, or else begin its first user message.
    """
    listed = images.tolist() if hasattr(images, "tolist") else images
    parts = [image_part(each) for each in (listed if isinstance(listed, list | tuple) else [listed]) if each]
    if not parts:
        return prompt
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    marked = [message | {"content": _split(message.get("content"))} for message in messages]
    if places := sum(map(_is_empty, images_in(marked))):
        if places != len(parts):
            raise ImageError(f"has {len(parts)} images for the {places} places that the prompt marks")
        waiting = iter(parts)
        filled: Content = map_images(marked, lambda part: next(waiting) if _is_empty(part) else part)
        return filled
    present = [image_part(each) for each in images_in(messages)]
    if not (parts := [part for part in parts if part not in present]):
        return prompt
    at = next((at for at, message in enumerate(messages) if message["role"] == "user"), None)
    if at is None:
        return [*messages, {"role": "user", "content": parts}]
    first = messages[at] | {"content": parts + _parts(messages[at].get("content"))}
    return [*messages[:at], first, *messages[at + 1 :]]


def _parts(content: Any) -> list[Any]:
    parts = content if isinstance(content, list) else [content or ""]
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts if part]


def _split(content: Any) -> Any:
    """With an empty image part for each mark."""
    parts: list[Part] = []
    for part in (given := _parts(content)):
        if _PLACEHOLDER not in (text := str(part.get("text"))):
            parts.append(part)
            continue
        pieces = re.split(f"({_PLACEHOLDER})", text)
        parts += _parts([{"type": "image"} if piece == _PLACEHOLDER else piece for piece in pieces])
    return content if parts == given else parts


def _is_empty(part: Part) -> bool:
    return all(value is None for key, value in part.items() if key not in ("type", "index"))
