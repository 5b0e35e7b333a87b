"""The `judge` component."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from rewardline._pipeline.common.sections import KeyProblem, Regex, Section, added
from rewardline._pipeline.components.base import Expression, Names, Scoped, or_say
from rewardline._pipeline.config.endpoints import Params
from rewardline._pipeline.rollouts.templates import (
    GROUP_VARIABLES,
    VARIABLES,
    expression_names,
    template_names,
)
from rewardline._pipeline.rollouts.types import JUDGE_QUEUE, View


def _template(source: str) -> str:
    template_names(source)
    return source


def _spelled(choices: Any) -> Any:
    # YAML reads a bare yes or no as a boolean.
    if not isinstance(choices, dict):
        return choices
    return {
        ("yes" if key else "no") if isinstance(key, bool) else key: value for key, value in choices.items()
    }


Template = Annotated[str, AfterValidator(_template)]
ChoiceName = Annotated[str, Field(pattern=r"\w")]


class VerdictForm(Section):
    pattern: Regex | None = None
    choices: Annotated[dict[ChoiceName, float] | None, BeforeValidator(_spelled)] = None
    otherwise: float | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not (self.pattern or self.choices):
            raise ValueError("needs `pattern`, `choices` or both")
        if self.otherwise is not None and not (self.pattern and self.choices):
            raise ValueError(
                "`otherwise` needs `pattern` and `choices`, or a reply with no verdict would score"
            )
        if self.choices and len({choice.lower() for choice in self.choices}) < len(self.choices):
            raise ValueError("two choices differ only in case")
        return self


class Judge(Scoped):
    takes_outputs = True

    type: Literal["judge"]
    view: View = "answer"
    endpoints: Names
    prompt: Template
    system: Template | None = None
    verdict: Annotated[
        Literal["number", "yes_no"] | VerdictForm,
        or_say("should be number, yes_no, {choices: {NAME: NUMBER}} or {pattern: REGEX}"),
    ] = "number"
    scale: tuple[float, float] = (0, 1)
    params: Params = {}
    structured: bool = False
    logprobs: bool = False
    samples: int = Field(1, ge=1, le=64)
    for_each: Expression | None = None
    cache: bool = True
    hedge: bool = True
    images: Literal["omit"] | None = added(None)

    @property
    def queue(self) -> str:
        return JUDGE_QUEUE

    @property
    def uses(self) -> list[tuple[str, str, str]]:
        return [("endpoints", "endpoints", name) for name in self.endpoints]

    @model_validator(mode="after")
    def _names_are_defined(self) -> Self:
        known = GROUP_VARIABLES if self.whole_group else VARIABLES
        shown = known | {"criterion"} if self.for_each else known
        for key, used, offered in [
            ("prompt", template_names(self.prompt), shown),
            ("system", template_names(self.system or ""), shown),
            ("for_each", {name for name in expression_names(self.for_each or "0") if "." not in name}, known),
        ]:
            if unknown := used - offered:
                raise KeyProblem(
                    [key], f"nothing defines '{min(unknown)}'; it can use {', '.join(sorted(offered))}"
                )
        return self

    @model_validator(mode="after")
    def _can_be_read(self) -> Self:
        low, high = sorted(self.scale)
        form = self.verdict if isinstance(self.verdict, VerdictForm) else None
        if low == high:
            raise KeyProblem(["scale"], "needs two different ends")
        if self.verdict == "yes_no" and (low, high) != (0, 1):
            raise KeyProblem(
                ["scale"], "yes is 1 and no is 0, so the scale is [0, 1] or, to reward a no, [1, 0]"
            )
        values = [*(form.choices or {}).values(), form.otherwise] if form else []
        if any(value is not None and not low <= value <= high for value in values):
            raise KeyProblem(["verdict"], f"a choice's value is off the `scale`, {low:g} to {high:g}")
        several = "outputs" if self.outputs else "scope: group" if self.whole_group else None
        pattern = "pattern" if form and form.pattern else None
        for key, wanted, rival in [
            ("verdict", pattern, several),
            ("structured", self.structured, pattern),
            ("logprobs", self.logprobs, several or pattern),
        ]:
            if wanted and rival:
                raise KeyProblem(
                    [key], f"`{wanted if key == 'verdict' else key}` cannot be combined with `{rival}`"
                )
        return self
