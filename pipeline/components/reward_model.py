"""`type: reward_model`: a classifier's logits. Its scorer is the GPU worker's."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from rewardline._pipeline.common.sections import (
    Name,
)
from rewardline._pipeline.common.worker_kinds import gpu_queue
from rewardline._pipeline.components.base import Component
from rewardline._pipeline.rollouts.types import View

if TYPE_CHECKING:
    from rewardline._pipeline.config.file import Sections


class RewardModel(Component):
    takes_outputs = True
    role = "opinion"
    sign = 0

    type: Literal["reward_model"]
    view: View = "answer"
    model: Name

    @property
    def needs_prompt(self) -> bool:
        return True

    @property
    def overlooks_media(self) -> bool:
        return True

    @property
    def judges_final_text(self) -> bool:
        return self.view == "answer"

    @property
    def queue(self) -> str:
        return gpu_queue(self.model)

    @property
    def uses(self) -> list[tuple[str, str, str]]:
        return [("model", "models", self.model)]

    def unsupplied(self, sections: "Sections") -> Iterator[tuple[str, str]]:
        yield from super().unsupplied(sections)
        if self.model in sections.models and sections.models[self.model].task == "generate":
            yield "model", f"'{self.model}' generates text; name it in a judge's `endpoints`"

    def models(self, sections: "Sections") -> set[str]:
        return {sections.models[self.model].path} if self.model in sections.models else set()
