"""The component types of a rubric."""

from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from rewardline._pipeline.common.sections import Factor, KeyProblem, Name, Regex, Seconds, Section, added
from rewardline._pipeline.rollouts.reasoning import DEFAULT_MARKS, Marks
from rewardline._pipeline.rollouts.templates import expression_names
from rewardline._pipeline.rollouts.types import RULES_QUEUE, FailureKind, View, gpu_queue

Policy = Literal["mask", "neutral"] | Factor


def or_say(message: str) -> WrapValidator:
    """One message in place of a complaint from each branch of a union."""

    def validate(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError as error:
            ours = [found["ctx"]["error"] for found in error.errors() if found["type"] == "value_error"]
            raise ValueError(str(ours[0]) if ours else message) from None

    return WrapValidator(validate)


def _expression(source: str) -> str:
    expression_names(source)
    return source


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Expression = Annotated[
    str,
    BeforeValidator(lambda value: str(value) if isinstance(value, bool) else value),
    AfterValidator(_expression),
]
Names = Annotated[list[Name], BeforeValidator(_listed), Field(min_length=1)]
OnFailure = Annotated[
    Policy | dict[FailureKind | Literal["default"], Policy],
    or_say(
        "should be mask, neutral, a number, or a map to those from default and the failure kinds: "
        + ", ".join(get_args(FailureKind))
    ),
]


class Component(Section):
    takes_outputs: ClassVar[bool] = False

    type: str
    weight: Factor = 1
    outputs: dict[Name, Factor] | None = Field(None, min_length=1)
    view: View = "full"
    when: Expression | None = None
    timeout: Seconds = 10
    give_up_after: Seconds = 600
    on_failure: OnFailure = "mask"
    marks: Marks = added(DEFAULT_MARKS)

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.outputs and not self.takes_outputs:
            raise KeyProblem(["outputs"], f"a {self.type} component has only one result")
        if isinstance(self.on_failure, dict) and self.on_failure.get("cancelled", "mask") != "mask":
            raise KeyProblem(["on_failure", "cancelled"], "a cancelled rollout is always masked")
        return self

    @property
    def queue(self) -> str:
        return RULES_QUEUE

    @property
    def whole_group(self) -> bool:
        return False

    @property
    def uses(self) -> list[tuple[str, str, str]]:
        """What workers must supply: the key that names it, its section of the file, and its name."""
        return []

    @property
    def policies(self) -> list[Policy]:
        return list(self.on_failure.values()) if isinstance(self.on_failure, dict) else [self.on_failure]

    def policy(self, kind: FailureKind) -> Policy:
        if kind == "cancelled":
            return "mask"
        if isinstance(self.on_failure, dict):
            return self.on_failure.get(kind, self.on_failure.get("default", "mask"))
        return self.on_failure

    def weights(self, name: str) -> dict[str, float]:
        """The scores that this component yields, by the names under which they are stored."""
        if not self.outputs:
            return {name: self.weight}
        return {f"{name}.{key}": self.weight * factor for key, factor in self.outputs.items()}


class AnswerPattern(Section):
    pattern: Regex


AnswerPlace = Annotated[
    Literal["auto", "box", "tag"] | AnswerPattern, or_say("should be auto, box, tag or {pattern: REGEX}")
]


class Math(Component):
    type: Literal["math"]
    view: View = "answer"
    answer: AnswerPlace = added("auto")


class Format(Component):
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


class Length(Component):
    type: Literal["length"]
    limit: int = Field(gt=0)
    buffer: int = Field(0, ge=0)
    unit: Literal["tokens", "characters"] = "tokens"

    @model_validator(mode="after")
    def _buffer_fits(self) -> Self:
        if self.buffer > self.limit:
            raise KeyProblem(["buffer"], "may not exceed `limit`")
        return self


class Given(Component):
    takes_outputs = True

    type: Literal["given"]


class Scoped(Component):
    """A scorer that can be shown a whole group at once."""

    scope: Literal["rollout", "group"] = "rollout"

    @property
    def whole_group(self) -> bool:
        return self.scope == "group"


class Function(Scoped):
    takes_outputs = True

    type: Literal["function"]
    function: Name
    timeout: Seconds = 60

    @property
    def uses(self) -> list[tuple[str, str, str]]:
        return [("function", "functions", self.function)]


class RewardModel(Component):
    takes_outputs = True

    type: Literal["reward_model"]
    view: View = "answer"
    model: Name

    @property
    def queue(self) -> str:
        return gpu_queue(self.model)

    @property
    def uses(self) -> list[tuple[str, str, str]]:
        return [("model", "models", self.model)]
