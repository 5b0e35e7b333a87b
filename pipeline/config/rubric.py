"""A rubric names endpoints, models and functions but holds none, so that it is safe to store."""

from collections.abc import Set
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from rewardline._pipeline.common.json_values import content_hash
from rewardline._pipeline.common.sections import KeyProblem, Name, Section, added
from rewardline._pipeline.common.validation import KeyPath
from rewardline._pipeline.components.base import Component, Expression
from rewardline._pipeline.components.registry import AnyComponent
from rewardline._pipeline.config.advantage import AdvantageOptions
from rewardline._pipeline.rollouts.reasoning import DEFAULT_MARKS, Marks
from rewardline._pipeline.rollouts.templates import VARIABLES, expression_names


class Rubric(Section):
    marks: Marks = added(DEFAULT_MARKS)
    components: dict[Name, AnyComponent] = Field(min_length=1)
    reward: Expression | None = None
    advantage: AdvantageOptions = AdvantageOptions()
    own_prompts: bool = added(False)

    @field_validator("components")
    @classmethod
    def _share_marks(cls, components: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        marks = info.data.get("marks", DEFAULT_MARKS)
        return {
            name: each.model_copy(update={"marks": marks}) if each.marks == DEFAULT_MARKS else each
            for name, each in components.items()
        }

    @model_validator(mode="after")
    def _expressions_resolve(self) -> Self:
        for name, component in self.components.items():
            if component.when:
                self._check_names(["components", name, "when"], component.when, self._gate_sees(name))
            if unknown := set(component.reads_scores_of) - self.components.keys():
                known = ", ".join(each for each in self.components if each != name)
                raise KeyProblem(
                    ["components", name, "needs"],
                    f"the rubric has no component '{min(unknown)}', only {known}",
                )
        try:
            TopologicalSorter(self.needs).prepare()
        except CycleError as error:
            cycle = error.args[1]
            path = ["components", cycle[0], "when" if cycle[-2] in self.gated_on[cycle[0]] else "needs"]
            raise KeyProblem(path, f"these wait for each other: {' -> '.join(cycle)}") from None
        if self.reward:
            self._check_names(["reward"], self.reward, self.components.keys())
            if self.advantage.estimator == "gdpo":
                raise KeyProblem(["reward"], "gdpo sums each component's advantage, so it takes no `reward`")
        return self

    @model_validator(mode="after")
    def _turns_have_rewards(self) -> Self:
        if self.advantage.turns is None:
            return self
        if self.reward:
            raise KeyProblem(
                ["reward"],
                "a turn's reward is a weighted sum, so `advantage.turns` would pay for what this expression "
                "rules out; use weights and `when`, or a function with `needs`",
            )
        for name, component in self.components.items():
            if component.per_turn and "neutral" in component.policies:
                raise KeyProblem(
                    ["components", name, "on_failure"],
                    "`advantage.turns` cannot share the siblings' mean among a rollout's turns; "
                    "use mask or a number",
                )
        return self

    @model_validator(mode="after")
    def _each_is_shown_its_own_prompt(self) -> Self:
        for name, component in self.components.items():
            in_reference = component.whole_group and "prompt" in expression_names(component.reference or "0")
            if self.own_prompts and (component.reads_shared_prompt or in_reference):
                raise KeyProblem(
                    ["components", name], "with `own_prompts` a group has no one `prompt`; use `prompts`"
                )
        return self

    def _gate_sees(self, name: str) -> Set[str]:
        # In the gate of a component called `length`, that name is still the rollout's length.
        return self.components.keys() - ({name} & VARIABLES)

    def _check_names(self, path: KeyPath, source: str, components: Set[str]) -> None:
        used = expression_names(source)
        for name in sorted(used):
            head = name.partition(".")[0]
            if head not in components and head not in VARIABLES:
                known = ", ".join([*sorted(components), *sorted(VARIABLES)])
                raise KeyProblem(path, f"nothing defines '{head}'; it can use {known}")
            if head in components and name not in self.weights:
                results = self.components[head].weights(head)
                if name != head or not used & results.keys():
                    raise KeyProblem(path, f"'{name}' is not a score; use {' or '.join(results)}")

    @cached_property
    def hash(self) -> str:
        return content_hash([list(self.weights), self.model_dump(mode="json")])

    @cached_property
    def needs(self) -> dict[str, list[str]]:
        """For each component, all those that it waits for."""
        return {
            name: sorted({*self.gated_on[name], *component.reads_scores_of})
            for name, component in self.components.items()
        }

    @cached_property
    def gated_on(self) -> dict[str, list[str]]:
        """For each component, the components that its `when` waits for."""
        return {
            name: sorted(expression_names(component.when) & self._gate_sees(name)) if component.when else []
            for name, component in self.components.items()
        }

    @cached_property
    def weights(self) -> dict[str, float]:
        """Every stored score, outputs included, with its weight. That is NaN if it follows the step."""
        return self._weights(None)

    def weights_at(self, step: int) -> dict[str, float]:
        """Raises ExpressionError if one has no value at this step."""
        return self._weights(step) if self.scheduled else self.weights

    def _weights(self, step: int | None) -> dict[str, float]:
        return {
            score: weight
            for name, component in self.components.items()
            for score, weight in component.weights(name, step).items()
        }

    @cached_property
    def scheduled(self) -> list[str]:
        """The components whose weights follow the step."""
        return [name for name, each in self.components.items() if isinstance(each.weight, str)]

    @cached_property
    def given(self) -> list[str]:
        """The scores that come with a group."""
        return [score for score in self.weights if self.source_of(score).comes_with_group]

    @cached_property
    def per_turn(self) -> list[str]:
        """The scores that are given for each turn."""
        return [score for score in self.weights if self.source_of(score).per_turn]

    @cached_property
    def functions(self) -> dict[str, str]:
        """The name of the user's function, for each component that has one."""
        return {name: each.function_used for name, each in self.components.items() if each.function_used}

    @cached_property
    def needs_siblings(self) -> bool:
        return any(each.whole_group or "neutral" in each.policies for each in self.components.values())

    @cached_property
    def sends_images(self) -> bool:
        return any(each.sends_images for each in self.components.values())

    def source_of(self, score: str) -> Component:
        return self.components[score.partition(".")[0]]
