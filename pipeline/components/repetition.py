"""`type: repetition`: a penalty for word n-grams that occur more than once."""

import re
from typing import Annotated, Literal

from pydantic import Field

from rewardline._pipeline.components.base import BuiltInRule
from rewardline._pipeline.rollouts.text import completion_text
from rewardline._pipeline.rollouts.types import Outcome, Rollout

FINGERPRINT = "repetition@1"
# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces, so each character counts as a word.
_UNSPACED = "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30ff\u3400-\u9fff])"


def split_words(text: str) -> list[str]:
    return (text if text.isascii() else re.sub(_UNSPACED, r" \1 ", text)).split()


class Repetition(BuiltInRule):
    sign = -1

    type: Literal["repetition"]
    n: Annotated[int, Field(ge=1, le=1000, strict=True)] = 3

    def outcome(self, name: str, rollout: Rollout) -> Outcome:
        text = self.marks.without_end_tokens(completion_text(rollout, self.view, self.marks))
        words = split_words(text.lower())
        total = max(len(words) - self.n + 1, 0)
        distinct = len(set(zip(*(words[at : at + total] for at in range(self.n)), strict=True)))
        detail = f"{distinct} of {total} {self.n}-grams are distinct"
        return Outcome(distinct / total - 1 if total else 0.0, detail, FINGERPRINT)
