"""Images pass through a template as marks in its text, and are put back into what it renders."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from rewardline._pipeline.rollouts.image_places import map_images
from rewardline._pipeline.rollouts.images import Part, image_part, picture_at
from rewardline._pipeline.rollouts.types import Rollout
from rewardline._pipeline.rollouts.written_images import map_written, written_url

# Plain ASCII survives `tojson` and the like. To forge a mark, the policy would need the image's hash.
_MARK = re.compile(r"(\[image [0-9a-f]{32}\])")


class Gallery:
    """The images of one job, by their marks."""

    def __init__(self) -> None:
        self._parts: dict[str, Part] = {}
        self._tokens: dict[str, int] = {}

    def marked(self, rollout: Rollout) -> Rollout:
        """Raises ImageError."""
        prompt, completion = (
            map_written(map_images(each, self._mark), self._mark_written)
            for each in (rollout.prompt, rollout.completion)
        )
        return replace(rollout, prompt=prompt, completion=completion)

    def _mark_written(self, written: str) -> str:
        return str(self._mark(url)["text"]) if (url := written_url(written)) else "[image]"

    def _mark(self, given: Any) -> Part:
        part = image_part(given)
        picture = picture_at(part["image_url"]["url"])
        mark = f"[image {picture.digest[:32]}]"
        self._parts.setdefault(mark, part)
        self._tokens[mark] = picture.tokens
        return {"type": "text", "text": mark}

    def marks_in(self, text: str) -> list[str]:
        return [mark for mark in _MARK.findall(text) if mark in self._parts] if self._parts else []

    def measured(self, text: str) -> tuple[str, int]:
        """The text without its marks, and the tokens of their images."""
        marks = self.marks_in(text)
        return self.without_marks(text, "") if marks else text, sum(map(self._tokens.__getitem__, marks))

    def without_marks(self, text: str, instead: str) -> str:
        return _MARK.sub(lambda mark: instead if mark[0] in self._parts else mark[0], text)

    def key(self, text: str) -> list[Any]:
        """What tells requests apart, beside the hashes in their marks."""
        return [self._parts[mark]["image_url"].get("detail") for mark in self.marks_in(text)]

    def content(self, text: str) -> str | list[Part]:
        if not self.marks_in(text):
            return text
        # Anthropic refuses a blank part.
        pieces = [piece for piece in _MARK.split(text) if piece.strip()]
        return [self._parts.get(piece) or {"type": "text", "text": piece} for piece in pieces]


def captioned(whose: str, marks: Iterable[str], text: str) -> str:
    """Those images that the text does not show."""
    missing = [mark for mark in dict.fromkeys(marks) if mark not in text]
    return f"Images from {whose}:\n{''.join(missing)}" if missing else ""
