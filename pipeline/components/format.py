"""`type: format`: does the completion match a pattern, or consist of just these tags?"""

import re
from typing import Literal, Self

from pydantic import model_validator

from rewardline._pipeline.common.sections import (
    KeyProblem,
    Names,
    Regex,
)
from rewardline._pipeline.components.base import BuiltInRule
from rewardline._pipeline.rollouts.text import completion_text, reasoning_opened_by
from rewardline._pipeline.rollouts.types import Outcome, Rollout

FINGERPRINT = "format@2"


class Format(BuiltInRule):
    type: Literal["format"]
    pattern: Regex | None = None
    tags: Names | None = None

    @model_validator(mode="after")
    def _one_test(self) -> Self:
        if (self.pattern is None) == (self.tags is None):
            raise ValueError("give either `pattern` or `tags`")
        if self.tags and len(set(self.tags)) < len(self.tags):
            raise KeyProblem(["tags"], "names a tag twice")
        return self

    def outcome(self, name: str, rollout: Rollout) -> Outcome:
        written = completion_text(rollout, self.view, self.marks)
        text = self.marks.without_end_tokens(written)
        if self.tags is None:
            # A pattern may ask for the end token itself.
            return Outcome(
                float(any(re.search(self.pattern or "", each) for each in {text, written})),
                fingerprint=FINGERPRINT,
            )
        opened = reasoning_opened_by(rollout.prompt, self.marks) if self.view == "full" else ""
        if not text.lstrip().startswith(opened):
            text = opened + text
        return Outcome(float(_is_just_tags(text, self.tags)), fingerprint=FINGERPRINT)


def _is_just_tags(text: str, tags: list[str]) -> bool:
    marks = [mark for tag in tags for mark in (f"<{tag}>", f"</{tag}>")]
    pieces = re.split(f"({'|'.join(map(re.escape, marks))})", text)
    outside = pieces[::4]
    return pieces[1::2] == marks and not "".join(outside).strip()
