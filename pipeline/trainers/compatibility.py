"""What a trainer can take, and so which rubrics keep their meaning in its hands."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, cast, get_args

from rewardline._pipeline.common.errors import ConfigError, InputError, RewardlineError
from rewardline._pipeline.config.routes import Routes
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.dataset_rows import column
from rewardline._pipeline.rollouts.results import RolloutResult, first_error
from rewardline._pipeline.rollouts.types import FailureKind

Output = Literal["reward", "advantage"]


class Masked(RewardlineError):
    """A rollout has no reward, and its trainer has no mask."""


@dataclass(frozen=True)
class TrainerCapabilities:
    """A trainer, in the mode in which an adapter serves it."""

    name: str
    holds: Literal["rollout", "group", "batch"]
    """The most that the adapter can bring together before it answers.

    rollout: no group is known, so advantages, `neutral` and `scope: group` are refused.
    group: it submits a group, or its rollouts wait for each other. Advantages with `batch_norm` are refused.
    batch: it submits or collects a whole step.
    """
    masks: bool
    """Whether a rollout can be left out. If not, every `on_failure` must be a number."""
    takes: Literal["total", "components", "both"] = "total"
    """Under output="reward". A total cannot honour gdpo, nor components a `reward` expression."""
    for_gdpo: str = 'use output="advantage"'
    """What its user should do instead."""
    for_advantages: str = 'use output="advantage"'
    """How its user has it train on our advantages."""
    turns: Literal["hidden", "scores", "advantages"] = "scores"
    """hidden: an agent's turns come as one text, so `scope: turn` is refused as well as `advantage.turns`."""
    for_turns: str = "leave that key out, and its turns' scores still count in the reward"
    """How its user has it train on advantages by turn."""
    gives_step: bool = True
    package: str | None = None
    """Its key in `versions.TRAINERS`, if the adapter runs in the trainer's own process."""


class RubricRouter:
    """Raises ConfigError unless the trainer can honour every rubric that a row may be routed to.

    The config's `routes` apply where the adapter is given neither `rubric` nor `rubric_field`.
    """

    def __init__(
        self,
        trainer: TrainerCapabilities,
        rubrics: Mapping[str, Rubric],
        output: str = "reward",
        rubric: str | Mapping[str, str] | None = None,
        rubric_field: str | None = None,
        routes: Routes | None = None,
    ) -> None:
        if output not in get_args(Output):
            raise ConfigError(f"output: should be reward or advantage, not '{output}'")
        self.trainer, self.output, self._field = trainer, cast(Output, output), rubric_field
        self._configured = routes if rubric is None and rubric_field is None else None
        self._routes = (
            self._configured.rubrics if self._configured else _routes(rubrics, rubric, rubric_field)
        )
        if absent := [name for name in self._routes.values() if name not in rubrics]:
            raise ConfigError(f"rubric: the config has no '{absent[0]}', only {', '.join(rubrics)}")
        self.rubrics = {name: rubrics[name] for name in self._routes.values()}
        for name, each in self.rubrics.items():
            if (
                problem := self._loss_of_turns(each)
                or self._loss_of_meaning(each)
                or self._lack_of_mask(each)
            ):
                raise ConfigError(f"the rubric '{name}' {problem}")

    def rubric_for(self, row: Mapping[str, Any], metadata: Mapping[str, Any] | None = None) -> str:
        if self._configured:
            # Over HTTP, OpenRLHF and slime pass on no column but the label.
            label = row["label"] if isinstance(row.get("label"), Mapping) else {}
            return self._configured.rubric_for({**label, **row, **(metadata or {})})
        if self._field is None:
            return next(iter(self.rubrics))
        if (value := column(row, self._field)) is None:
            raise InputError(f"rubric_field: a row has no `{self._field}`, only {', '.join(map(str, row))}")
        if str(value) not in self._routes:
            known = ", ".join(self._routes)
            raise InputError(f"rubric_field: no rubric is for `{self._field}` '{value}', only for {known}")
        return self._routes[str(value)]

    def step_for(self, rubric: str, step: int | None) -> int:
        """Without the trainer's it is 0, unless a weight would then stay at its first value."""
        if step is None and self.rubrics[rubric].scheduled:
            raise ConfigError(f"the rubric '{rubric}' {_lacks_step(self.rubrics[rubric], self.trainer)}")
        return step or 0

    def waits_for_group(self, rubric: str) -> bool:
        """The `wait_for_group` that a single rollout needs."""
        return self.output == "advantage" or self.rubrics[rubric].needs_siblings

    def value(self, one: RolloutResult) -> float | None:
        if one.reward is not None:
            return one.reward if self.output == "reward" else one.advantage
        if not self.trainer.masks:
            raise Masked(f"a rollout has no reward, and {self.trainer.name} has no mask: {why_masked(one)}")
        return None

    def _loss_of_turns(self, rubric: Rubric) -> str | None:
        trainer = self.trainer
        if trainer.turns == "hidden" and rubric.per_turn:
            return (
                f"has `scope: turn` in `{rubric.per_turn[0]}`, and {trainer.name} hands over all turns as "
                f"one text; {trainer.for_turns}"
            )
        if rubric.advantage.turns is None or (trainer.turns, self.output) == ("advantages", "advantage"):
            return None
        way = trainer.for_advantages if trainer.turns == "advantages" else trainer.for_turns
        return f"has `advantage.turns`, and {trainer.name} would train on one number for a rollout; {way}"

    def _loss_of_meaning(self, rubric: Rubric) -> str | None:
        trainer, options = self.trainer, rubric.advantage
        if trainer.holds == "rollout" and (self.output == "advantage" or rubric.needs_siblings):
            need = (
                "advantages" if self.output == "advantage" else "`neutral`, `scope: group` or `scope: pair`"
            )
            return f"needs a rollout's siblings for {need}, and {trainer.name} does not say which they are"
        if rubric.scheduled and not trainer.gives_step:
            return _lacks_step(rubric, trainer)
        if self.output == "advantage":
            if options.batch_norm and trainer.holds == "group":
                return (
                    f"scales advantages over a batch, and {trainer.name} hands over no more than a group; "
                    "set `batch_norm: false` in its `advantage`"
                )
        elif trainer.takes == "total" and options.estimator == "gdpo":
            way = "choose another estimator" if trainer.holds == "rollout" else trainer.for_gdpo
            return f"uses gdpo, which would become GRPO when handed to {trainer.name} as one reward; {way}"
        elif options.estimator in ("maxrl", "opo", "none"):
            way = "choose another estimator" if trainer.holds == "rollout" else trainer.for_advantages
            return (
                f"has `estimator: {options.estimator}`, which {trainer.name} would replace by its own; {way}"
            )
        elif trainer.takes == "components" and rubric.scheduled:
            return (
                f"weighs `{rubric.scheduled[0]}` by the step, and {trainer.name} gives each component a "
                "fixed weight; hand it one reward"
            )
        elif trainer.takes == "components" and rubric.reward:
            return f"has a `reward` expression, which {trainer.name} would replace by a sum of its components"
        return None

    def _lack_of_mask(self, rubric: Rubric) -> str | None:
        kinds = [] if self.trainer.masks else [kind for kind in get_args(FailureKind) if kind != "cancelled"]
        for name, component in rubric.components.items():
            # `neutral` masks too, when the whole group has failed.
            if masking := [kind for kind in kinds if isinstance(component.policy(kind), str)]:
                return (
                    f"could mask a rollout when `{name}` fails ({masking[0]}), and {self.trainer.name} has "
                    "no mask; give that component's `on_failure` a number for every kind of failure"
                )
        return None


def _lacks_step(rubric: Rubric, trainer: TrainerCapabilities) -> str:
    return f"weighs `{rubric.scheduled[0]}` by the step, and {trainer.name} does not say which step it is"


def _routes(
    rubrics: Mapping[str, Rubric], rubric: str | Mapping[str, str] | None, field: str | None
) -> dict[str, str]:
    if rubric is None:
        return {name: name for name in (rubrics if field else ["default"])}
    if isinstance(rubric, str) == bool(field) or not rubric:
        raise ConfigError("rubric: should be a name or, with `rubric_field`, a map from its values to names")
    return {rubric: rubric} if isinstance(rubric, str) else {str(key): name for key, name in rubric.items()}


def why_masked(one: RolloutResult) -> str:
    return first_error(one) or "no component applies"


def component_values(rubric: Rubric, group: Sequence[RolloutResult]) -> list[dict[str, float | None]]:
    """Each rollout's components after `on_failure`, unweighted; see `rubric.weights_at`.

    None: the component does not apply, or the rollout is masked. `neutral` is the mean over `group`.
    """
    rows = [{name: _after_policy(rubric, one, name) for name in rubric.weights} for one in group]
    means = {}
    for name in rubric.weights:
        known = [value for row in rows if isinstance(value := row[name], int | float)]
        means[name] = math.fsum(known) / len(known) if known else None
    return [{name: means[name] if isinstance(v, str) else v for name, v in row.items()} for row in rows]


def _after_policy(rubric: Rubric, one: RolloutResult, name: str) -> float | str | None:
    if one.reward is None:
        return None
    if error := one.errors[name]:
        return rubric.source_of(name).policy(cast(FailureKind, error.partition(":")[0]))
    return one.scores[name]
