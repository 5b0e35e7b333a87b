"""`type: http`: what a remote verifier or sandbox answers. Its scorer is the judge worker's."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

from pydantic import model_validator

from rewardline._pipeline.common.sections import Names
from rewardline._pipeline.common.worker_kinds import JUDGE_QUEUE
from rewardline._pipeline.components.base import Component

if TYPE_CHECKING:
    from rewardline._pipeline.config.file import Sections


class Http(Component):
    takes_outputs = True
    role = "by_values"

    type: Literal["http"]
    endpoints: Names
    protocol: Literal["json", "nemo_gym"] = "json"
    cache: bool = False
    hedge: bool = True

    @model_validator(mode="before")
    @classmethod
    def _gym_sees_no_reasoning(cls, given: Any) -> Any:
        # Gym's model servers take it out of the text, so its verifiers do not expect it there.
        to_gym = isinstance(given, Mapping) and given.get("protocol") == "nemo_gym"
        return {"view": "answer", **given} if to_gym else given

    @property
    def queue(self) -> str:
        return JUDGE_QUEUE

    @property
    def uses(self) -> list[tuple[str, str, str]]:
        return [("endpoints", "endpoints", name) for name in self.endpoints]

    def usable_endpoints(self, sections: "Sections") -> list[str]:
        return [
            name for name in self.endpoints if name in sections.endpoints and name in sections.judge_endpoints
        ]

    def unsupplied(self, sections: "Sections") -> Iterator[tuple[str, str]]:
        yield from super().unsupplied(sections)
        for name in self.endpoints:
            if name in sections.endpoints and name not in sections.judge_endpoints:
                yield "endpoints", f"'{name}' serves a reward model; use it through `type: reward_model`"

    def obstacle(self, sections: "Sections") -> str | None:
        return None if self.usable_endpoints(sections) else super().obstacle(sections)
