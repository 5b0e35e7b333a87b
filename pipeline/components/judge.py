"""`type: judge`: a language model's verdict. Its scorer is the judge worker's."""

from collections.abc import Iterator, Set
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from rewardline._pipeline.common.sections import KeyProblem, Names, Params, Regex, Section, added, or_say
from rewardline._pipeline.common.worker_kinds import JUDGE_QUEUE
from rewardline._pipeline.components.base import Expression, Scoped
from rewardline._pipeline.rollouts.templates import (
    GROUP_VARIABLES,
    VARIABLES,
    ExpressionError,
    evaluate,
    expression_names,
    template_names,
)
from rewardline._pipeline.rollouts.text import group_variables, variables
from rewardline._pipeline.rollouts.types import Rollout, View

if TYPE_CHECKING:
    from rewardline._pipeline.config.file import Sections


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
    takes_outputs = costs_money = True
    role = "opinion"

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

    @property
    def needs_prompt(self) -> bool:
        return not self._shown.isdisjoint(["prompt", "messages"])

    @property
    def overlooks_media(self) -> bool:
        return self.images is None

    @property
    def _shown(self) -> Set[str]:
        return template_names(self.prompt) | template_names(self.system or "")

    def usable_endpoints(self, sections: "Sections") -> list[str]:
        return [name for name in self.endpoints if not self._why_unusable(name, sections)]

    def unsupplied(self, sections: "Sections") -> Iterator[tuple[str, str]]:
        return filter(None, (self._why_unusable(name, sections) for name in self.endpoints))

    def obstacle(self, sections: "Sections") -> str | None:
        return None if self.usable_endpoints(sections) else super().obstacle(sections)

    def _why_unusable(self, name: str, sections: "Sections") -> tuple[str, str] | None:
        if endpoint := sections.judge_endpoints.get(name):
            if not endpoint.model:
                return "endpoints", f"endpoints.{name}.model is required, since a judge names it"
            lacking = self.logprobs and endpoint.provider == "anthropic"
            return ("logprobs", f"Anthropic's API, at '{name}', has none") if lacking else None
        if name in sections.models or name in sections.endpoints:
            return "endpoints", f"'{name}' gives logits, not text; use it through `type: reward_model`"
        return "endpoints", f"`endpoints` defines no '{name}'"

    def models(self, sections: "Sections") -> set[str]:
        return {each.model for name, each in sections.judge_endpoints.items() if name in self.endpoints}

    def lint(self) -> Iterator[tuple[str, str]]:
        if not self._shown & {"completion", "completions", "messages", "extra"}:
            yield "prompt", "it does not show the completion, so all rollouts of a group get the same verdict"
        if self.for_each and "criterion" not in self._shown:
            yield "prompt", "it does not show the `criterion`, so every criterion gets the same verdict"
        if self.samples > 1 and not self.whole_group and self.params.get("temperature") == 0:
            yield "samples", "at temperature 0 they all say the same, and each is paid for"

    def calls(self, rollouts: list[Rollout]) -> int:
        if self.for_each is None:
            return self.samples
        each = [variables(rollout, self.view, self.marks) for rollout in rollouts]
        try:
            criteria = evaluate(self.for_each, group_variables(each) if self.whole_group else each[0])
        except ExpressionError:
            return 0
        return self.samples * len(criteria) if isinstance(criteria, list | tuple) else 0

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
