from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from rewardline._pipeline.common.sections import Section, or_say


class AdvantageOptions(Section):
    estimator: Literal["grpo", "dr_grpo", "rloo", "gdpo"] = "grpo"
    convention: Literal["trl", "verl", "nemo"] = "trl"
    batch_norm: Annotated[bool | Literal["rubric"], or_say("should be true, false or rubric")] = Field(
        default_factory=lambda given: given.get("estimator") == "gdpo"
    )
    leave_one_out: bool = False

    @model_validator(mode="after")
    def _leave_one_out_is_defined(self) -> Self:
        if self.leave_one_out and (self.convention != "nemo" or self.estimator not in ("grpo", "gdpo")):
            raise ValueError("leave_one_out needs `convention: nemo` and the estimator grpo or gdpo")
        return self

    @property
    def needs_lengths(self) -> bool:
        """Whether batch-wide scaling weighs each rollout by its tokens."""
        by_token = self.convention == "verl" or (self.convention, self.estimator) == ("nemo", "dr_grpo")
        return bool(self.batch_norm) and by_token
