"""Configurations that are valid, but probably teach something other than what was meant."""

from collections.abc import Iterator

from rewardline._pipeline.components.base import Component
from rewardline._pipeline.config.file import Config, located
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.templates import expression_names


def traps(config: Config) -> list[str]:
    return [
        located(config.source, config.lines, ["rubrics", rubric_name, "components", name, key], trap)
        for rubric_name, rubric in config.sections.rubrics.items()
        for name, component in rubric.components.items()
        for key, trap in _traps_of(rubric, name, component)
    ]


def _traps_of(rubric: Rubric, name: str, component: Component) -> Iterator[tuple[str, str]]:
    summed = rubric.reward is None and rubric.advantage.estimator != "gdpo"
    if summed and rubric.gated_on[name] and _can_be_negative(name, component):
        yield (
            "when",
            "it can be negative, so a rollout that passes this gate can rank below one that does not",
        )
    if "mask" in component.policies and not isinstance(component.on_failure, dict):
        for need in rubric.gated_on[name]:
            if any(policy != "mask" for policy in rubric.components[need].policies):
                yield (
                    "when",
                    f"it fails whenever `{need}` does, and then masks the rollout in spite of "
                    f"{need}'s on_failure; give it an on_failure too",
                )
    if rubric.advantage.estimator == "maxrl" and summed and _can_be_negative(name, component):
        yield "weight", "it can be negative, and maxrl divides by the mean reward, which may then be near 0"
    yield from component.lint()
    if rubric.reward and name in expression_names(rubric.reward) and component.weight != 1:
        yield "weight", "it has no effect, since the rubric has a `reward` expression"


def _can_be_negative(name: str, component: Component) -> bool:
    return any(weight and weight * component.sign <= 0 for weight in component.weights(name).values())
