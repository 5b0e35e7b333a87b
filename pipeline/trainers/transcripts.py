"""Chat messages from a trainer's tokens and loss masks, for rubrics that look at turns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.types import Content, Message
from rewardline._pipeline.trainers.tokens import completion_of
from rewardline._pipeline.trainers.turn_masks import turn_spans

OWN_MESSAGES = "completion_messages"
"""The field in which an agent may state its messages, which are then scored in place of the decoded ones."""


@dataclass(frozen=True)
class TokenRow:
    """A sequence that is trained on, without padding. `mask` covers the end of `ids`, or all of it."""

    ids: list[int]
    mask: list[int]

    @property
    def spans(self) -> list[tuple[int, int]]:
        if (offset := len(self.ids) - len(self.mask)) < 0:
            raise InputError(f"a rollout has {len(self.ids)} tokens, and a mask of {len(self.mask)}")
        return [(offset + start, offset + end) for start, end in turn_spans(self.mask)]

    @property
    def prompt(self) -> list[int]:
        return self.ids[: spans[0][0]] if (spans := self.spans) else self.ids


def reads_turns(rubric: Rubric) -> bool:
    return bool(rubric.per_turn) or rubric.advantage.turns is not None


def transcript_of(tokenizer: Any, rows: Sequence[TokenRow]) -> Content:
    """An assistant message for each run of 1, and a tool message for what the policy was shown in between.

    A row that continues the one before it adds only its new tokens. Any other shows its whole prompt.
    """
    messages: list[Message] = []
    before: list[int] = []

    def shown(ids: list[int]) -> None:
        if messages and (text := tokenizer.decode(ids, skip_special_tokens=True).strip()):
            messages.append({"role": "tool", "content": text})

    for row in rows:
        at = len(before) if row.prompt[: len(before)] == before else 0
        for start, end in row.spans:
            shown(row.ids[at:start])
            messages.append({"role": "assistant", "content": completion_of(tokenizer, row.ids[start:end])})
            at = end
        shown(row.ids[at:])
        before = row.ids
    return messages or ""


def given_scores(rubric: Rubric, fields: Mapping[str, Any]) -> dict[str, Any]:
    """As they came: NaN is a failure, and in JSON would be None."""
    return {name: fields[name] for name in rubric.given if name in fields}
