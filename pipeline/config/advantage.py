from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from rewardline._pipeline.common.sections import Factor, Section, added, or_say


class TurnOptions(Section):
    compare: Literal["position", "state", "all"] = "position"
    gamma: float = Field(1.0, ge=0, le=1)
    weight: Factor = 1.0
    episode_weight: Factor = 1.0


class AdvantageOptions(Section):
    estimator: Literal["grpo", "dr_grpo", "rloo", "gdpo", "maxrl", "opo", "none"] = "grpo"
    convention: Literal["trl", "verl", "nemo"] = "trl"
    batch_norm: Annotated[bool | Literal["rubric"], or_say("should be true, false or rubric")] = Field(
        default_factory=lambda given: given.get("estimator") == "gdpo"
    )
    leave_one_out: bool = False
    turns: TurnOptions | None = added(None)

    @model_validator(mode="after")
    def _leave_one_out_is_defined(self) -> Self:
        if self.leave_one_out and (self.convention != "nemo" or self.estimator not in ("grpo", "gdpo")):
            raise ValueError("leave_one_out needs `convention: nemo` and the estimator grpo or gdpo")
        return self

    @model_validator(mode="after")
    def _none_changes_nothing(self) -> Self:
        if self.estimator == "none" and self.batch_norm:
            raise ValueError("under `estimator: none` the advantage is the reward, so it takes no batch_norm")
        return self

    @property
    def is_centred(self) -> bool:
        """Whether the advantages of each group have the mean 0."""
        return not (self.leave_one_out or self.scales_by_token or self.estimator in ("opo", "none"))

    @property
    def scales_by_token(self) -> bool:
        """Whether batch-wide scaling weighs each rollout by its tokens."""
        by_token = self.convention == "verl" or (self.convention, self.estimator) == ("nemo", "dr_grpo")
        return bool(self.batch_norm) and by_token
