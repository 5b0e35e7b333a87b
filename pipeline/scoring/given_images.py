"""The images that come with a group."""

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.common.json_values import to_jsonable
from rewardline._pipeline.common.logs import warn_once
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.image_places import (
    IMAGE_COLUMNS,
    holds_image_object,
    images_in,
    with_images,
    with_images_as_json,
)
from rewardline._pipeline.rollouts.images import ImageError, image_part
from rewardline._pipeline.rollouts.types import Content

if TYPE_CHECKING:
    from rewardline._pipeline.scoring.groups import CheckedGroup


def field_as_json(key: str, value: Any) -> Any:
    """Messages may hold PIL images and bytes. They are looked for only once something is not JSON."""
    try:
        return to_jsonable(value)
    except ValueError:
        with suppress(RecursionError):
            if key == "prompt":
                return to_jsonable(with_images_as_json(value))
            if key in ("completions", "prompts") and isinstance(value, list | tuple):
                return to_jsonable(list(map(with_images_as_json, value)))
        raise


def is_image_column(key: str, value: Any) -> bool:
    """Whether it has images that cannot be metadata."""
    return key in IMAGE_COLUMNS and holds_image_object(value)


def take_images(group: "CheckedGroup", given: Mapping[str, Any], rubric: Rubric) -> None:
    """If a judge is sent images, those beside the prompt join it, and the prompt's are checked.

    A completion's may be the policy's doing, so a bad one fails only the score that needs it.
    """
    beside = {key: given[key] for key in IMAGE_COLUMNS if given.get(key) is not None}
    if not rubric.sends_images:
        for key in beside.keys() - group.metadata.keys():
            warn_once(f"left out, since they hold bytes and not text: {key}; no judge has `images: send`")
        return
    for key in beside:
        group.metadata.pop(key, None)
    prompts = [_checked(prompt, beside) for prompt in group.prompts or [group.prompt]]
    group.prompt, group.prompts = prompts[0], group.prompts and prompts


def _checked(prompt: Content, beside: Mapping[str, Any]) -> Content:
    for key, images in beside.items():
        try:
            prompt = with_images(prompt, images)
        except ImageError as error:
            raise InputError(f"{key}: {error}") from None
    try:
        for image in images_in(prompt):
            image_part(image)
    except ImageError as error:
        raise InputError(f"prompt: {error}") from None
    return prompt
