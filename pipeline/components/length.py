"""`type: length`: a penalty that grows from 0 to -1 over the last `buffer` before `limit`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from rewardline._pipeline.common.sections import KeyProblem
from rewardline._pipeline.components.base import BuiltInRule
from rewardline._pipeline.rollouts.text import completion_text
from rewardline._pipeline.rollouts.types import Failure, Outcome, Rollout


class Length(BuiltInRule):
    sign = -1

    type: Literal["length"]
    limit: int = Field(gt=0)
    buffer: int = Field(0, ge=0)
    unit: Literal["tokens", "characters"] = "tokens"

    @model_validator(mode="after")
    def _buffer_fits(self) -> Self:
        if self.buffer > self.limit:
            raise KeyProblem(["buffer"], "may not exceed `limit`")
        return self

    @property
    def needs_lengths(self) -> bool:
        return self.unit == "tokens"

    def outcome(self, name: str, rollout: Rollout) -> Outcome:
        length = rollout.length
        if self.unit == "characters":
            length = len(self.marks.without_end_tokens(completion_text(rollout, self.view, self.marks)))
        if length is None:
            return Outcome(Failure("invalid", "`unit: tokens` needs the group's `lengths`"))
        excess = length - (self.limit - self.buffer)
        return Outcome(0.0 if excess <= 0 else -1.0 if excess >= self.buffer else -excess / self.buffer)
