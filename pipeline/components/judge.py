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
    names_in_order,
    template_names,
)
from rewardline._pipeline.rollouts.text import group_variables, variables
from rewardline._pipeline.rollouts.turns import turn_count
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


_PREFERENCES = {"A": 1.0, "B": 0.0, "tie": 0.5}
_OF_A_QUESTION = {"pair": {"first", "second"}, "turn": {"turn", "history", "results"}}


class Judge(Scoped):
    takes_outputs = costs_money = True
    role = "opinion"

    type: Literal["judge"]
    view: View = "answer"
    scope: Literal["rollout", "group", "pair", "turn"] = "rollout"  # type: ignore[assignment]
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
    images: Literal["send", "omit"] | None = added(None)
    max_prompt_tokens: int | None = added(None, ge=1, le=10**9)
    pairs: Literal["ring", "all"] = added("ring")

    @property
    def whole_group(self) -> bool:
        return self.scope in ("group", "pair")

    @property
    def form(self) -> Literal["number", "yes_no"] | VerdictForm:
        """`verdict`, with a pair's usual choices. Their values are the first rollout's share of the win."""
        given = self.verdict if isinstance(self.verdict, VerdictForm) else None
        if self.scope != "pair" or (given and given.choices):
            return self.verdict
        return VerdictForm(pattern=given.pattern if given else None, choices=_PREFERENCES)

    @property
    def queue(self) -> str:
        return JUDGE_QUEUE

    @property
    def uses(self) -> list[tuple[str, str, str]]:
        return [("endpoints", "endpoints", name) for name in self.endpoints]

    @property
    def needs_prompt(self) -> bool:
        return not self.shown.isdisjoint(["prompt", "prompts", "messages", "history"])

    @property
    def reads_shared_prompt(self) -> bool:
        return self.whole_group and "prompt" in self.shown

    @property
    def sends_images(self) -> bool:
        return self.images == "send"

    @property
    def judges_final_text(self) -> bool:
        return self.view == "answer" and not self.per_turn and "messages" not in self.shown

    @property
    def overlooks_media(self) -> bool:
        return self.images is None

    @property
    def shown(self) -> Set[str]:
        """The names that its templates read."""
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
        if self.per_turn:
            yield from self._lint_turns()
        elif not self.shown & {"completion", "completions", "messages", "extra", "first"}:
            yield "prompt", "it does not show the completion, so all rollouts of a group get the same verdict"
        if self.for_each and "criterion" not in self.shown:
            yield "prompt", "it does not show the `criterion`, so every criterion gets the same verdict"
        if self.samples > 1 and not self.whole_group and self.params.get("temperature") == 0:
            yield "samples", "at temperature 0 they all say the same, and each is paid for"

    def _lint_turns(self) -> Iterator[tuple[str, str]]:
        order = names_in_order(self.system or "") + names_in_order(self.prompt)
        own = [at for at, name in enumerate(order) if name in ("turn", "results")]
        if not own:
            yield (
                "prompt",
                "it does not show the `turn`, so the judge cannot tell which one it is asked about",
            )
        elif not {"history", "completion", "messages"}.isdisjoint(order[own[0] :]):
            yield (
                "prompt",
                "put the `turn` and its `results` last, so that a server can cache what comes before",
            )

    def calls(self, rollouts: list[Rollout]) -> int:
        count = len(rollouts)
        pairs = count if self.pairs == "ring" and count > 2 else count * (count - 1) // 2
        parts = {"turn": turn_count(rollouts[0].completion), "pair": 2 * pairs}.get(self.scope, 1)
        if self.for_each is None:
            return self.samples * parts
        each = [variables(rollout, self.view, self.marks) for rollout in rollouts]
        try:
            criteria = evaluate(self.for_each, group_variables(each) if self.whole_group else each[0])
        except ExpressionError:
            return 0
        return self.samples * parts * len(criteria) if isinstance(criteria, list | tuple) else 0

    @model_validator(mode="after")
    def _names_are_defined(self) -> Self:
        known = GROUP_VARIABLES if self.whole_group else VARIABLES
        shown = known.union(_OF_A_QUESTION.get(self.scope, []), ["criterion"] if self.for_each else [])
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
    def _compares_pairs(self) -> Self:
        if self.scope != "pair":
            if self.pairs != "ring":
                raise KeyProblem(["pairs"], "needs `scope: pair`")
            return self
        if len(self.shown & {"first", "second"}) < 2 and not self.shown & {
            "completions",
            "messages",
            "extras",
        }:
            raise KeyProblem(["prompt"], "under `scope: pair` it must show both `first` and `second`")
        if self.verdict == "yes_no":
            raise KeyProblem(["verdict"], "a pair's verdict is A, B or tie, or one of your own `choices`")
        if self.form is not self.verdict and self.scale != (0, 1):
            raise KeyProblem(
                ["scale"], "a pair's verdict is A, B or tie; a scale needs `choices` of your own"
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
        several = "outputs" if self.outputs else "scope: group" if self.scope == "group" else None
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
