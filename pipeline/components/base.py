"""What all component types have: their common keys, and all that other code may ask of them."""

import math
from collections.abc import Callable, Iterable, Iterator
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    model_validator,
)

from rewardline._pipeline.common.sections import (
    Factor,
    KeyProblem,
    Name,
    Seconds,
    Section,
    added,
    or_say,
)
from rewardline._pipeline.common.worker_kinds import RULES_QUEUE
from rewardline._pipeline.components.weights import Weight, weight_at
from rewardline._pipeline.rollouts.function_sources import FunctionSource
from rewardline._pipeline.rollouts.functions import LoadedRule, UserFunction
from rewardline._pipeline.rollouts.reasoning import DEFAULT_MARKS, Marks
from rewardline._pipeline.rollouts.templates import PLURALS, VARIABLES, expression_names
from rewardline._pipeline.rollouts.types import FailureKind, Outcome, Rollout, TurnScores, View

if TYPE_CHECKING:
    from rewardline._pipeline.config.file import Sections

Role = Literal["correctness", "opinion", "shaping", "by_values"]
"""What the report takes it for. `by_values` is correctness if every score is 0 or 1, and else an opinion."""
Policy = Literal["mask", "neutral"] | Factor
_REDUCERS: dict[str, Callable[[list[float]], float]] = {
    "sum": math.fsum,
    "mean": fmean,
    "min": min,
    "last": lambda scores: scores[-1],
}


def _expression(source: str) -> str:
    expression_names(source)
    return source


Expression = Annotated[
    str,
    BeforeValidator(lambda value: str(value) if isinstance(value, bool) else value),
    AfterValidator(_expression),
]
OnFailure = Annotated[
    Policy | dict[FailureKind | Literal["default"], Policy],
    or_say(
        "should be mask, neutral, a number, or a map to those from default and the failure kinds: "
        + ", ".join(get_args(FailureKind))
    ),
]


class Component(Section):
    takes_outputs: ClassVar[bool] = False
    role: ClassVar[Role] = "shaping"
    sign: ClassVar[int] = 1
    """Of its scores: 1 if none is negative, -1 if none is positive, and 0 if they can be either."""
    costs_money: ClassVar[bool] = False
    comes_with_group: ClassVar[bool] = False

    type: str
    weight: Weight = 1
    outputs: dict[Name, Factor] | None = Field(None, min_length=1)
    view: View = "full"
    when: Expression | None = None
    timeout: Seconds = 10
    give_up_after: Seconds = 600
    on_failure: OnFailure = "mask"
    marks: Marks = added(DEFAULT_MARKS)
    reference: Expression | None = added(None)

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.outputs and not self.takes_outputs:
            raise KeyProblem(["outputs"], f"a {self.type} component has only one result")
        if isinstance(self.on_failure, dict) and self.on_failure.get("cancelled", "mask") != "mask":
            raise KeyProblem(["on_failure", "cancelled"], "a cancelled rollout is always masked")
        return self

    @model_validator(mode="after")
    def _reference_resolves(self) -> Self:
        # A group that is scored at once has one reference.
        known = VARIABLES - PLURALS.keys() if self.whole_group else VARIABLES
        used = {name.partition(".")[0] for name in expression_names(self.reference or "0")}
        if unknown := used - known:
            raise KeyProblem(
                ["reference"], f"nothing defines '{min(unknown)}'; it can use {', '.join(sorted(known))}"
            )
        return self

    @property
    def queue(self) -> str:
        return RULES_QUEUE

    @property
    def whole_group(self) -> bool:
        return False

    @property
    def per_turn(self) -> bool:
        return False

    @property
    def reads_shared_prompt(self) -> bool:
        """Whether it is known to show several rollouts under one prompt."""
        return False

    def reduced(self, turn_scores: TurnScores) -> float | None:
        """A rollout's score from those of its turns."""
        raise NotImplementedError

    @property
    def uses(self) -> list[tuple[str, str, str]]:
        """What workers must supply: the key that names it, its section of the file, and its name."""
        return []

    @property
    def function_used(self) -> str | None:
        return next((name for _, section, name in self.uses if section == "functions"), None)

    @property
    def reads_scores_of(self) -> list[str]:
        """The components whose scores it is handed, even where they failed."""
        return []

    @property
    def needs_lengths(self) -> bool:
        return False

    @property
    def needs_prompt(self) -> bool:
        return False

    @property
    def overlooks_media(self) -> bool:
        """Whether a user would expect it to see images, which it does not."""
        return False

    @property
    def sends_images(self) -> bool:
        return False

    @property
    def judges_final_text(self) -> bool:
        """Whether a model is shown only the completion's last text."""
        return False

    def unsupplied(self, sections: "Sections") -> Iterator[tuple[str, str]]:
        """Its keys that name something which the file cannot supply, and why."""
        for key, section, name in self.uses:
            if name not in getattr(sections, section):
                yield key, f"`{section}` defines no '{name}'"

    def obstacle(self, sections: "Sections") -> str | None:
        """Why a worker with this file cannot score it."""
        return next((problem for _, problem in self.unsupplied(sections)), None)

    def models(self, sections: "Sections") -> set[str]:
        """Those that would score it, as its fingerprints name them."""
        return set()

    def lint(self) -> Iterable[tuple[str, str]]:
        """Its keys that are valid but probably a mistake, and why."""
        return ()

    def calls(self, rollouts: list[Rollout]) -> int:
        """How many it takes to score one rollout, or under `scope: group` a group."""
        return 1

    @property
    def policies(self) -> list[Policy]:
        return list(self.on_failure.values()) if isinstance(self.on_failure, dict) else [self.on_failure]

    def policy(self, kind: FailureKind) -> Policy:
        if kind == "cancelled":
            return "mask"
        if isinstance(self.on_failure, dict):
            return self.on_failure.get(kind, self.on_failure.get("default", "mask"))
        return self.on_failure

    def weights(self, name: str, step: int | None = None) -> dict[str, float]:
        """The scores that this component yields, by the names under which they are stored.

        Without `step`, a weight that follows the step is NaN.
        """
        if isinstance(weight := self.weight, str):
            weight = math.nan if step is None else weight_at(weight, step)
        if not self.outputs:
            return {name: weight}
        return {f"{name}.{key}": weight * factor for key, factor in self.outputs.items()}


class Scoped(Component):
    """A scorer that can score each turn, or be shown a whole group at once."""

    scope: Literal["rollout", "group", "turn"] = "rollout"
    reduce: Literal["sum", "mean", "min", "last"] = added("sum")

    @model_validator(mode="after")
    def _reduces_turns(self) -> Self:
        if self.reduce != "sum" and not self.per_turn:
            raise KeyProblem(["reduce"], "it combines the scores of turns, so it needs `scope: turn`")
        return self

    @property
    def whole_group(self) -> bool:
        return self.scope == "group"

    @property
    def per_turn(self) -> bool:
        return self.scope == "turn"

    def reduced(self, turn_scores: TurnScores) -> float | None:
        scored = [score for score in turn_scores if score is not None]
        return _REDUCERS[self.reduce](scored) if scored else None


class RuleComponent(Component):
    """One that is scored in a child process of a rules worker."""

    imports_slowly: ClassVar[bool] = False
    """Then it is loaded once, in the process from which the children are forked."""

    def load(self, name: str, source: FunctionSource) -> LoadedRule:
        """Called in the child before each run of calls, outside the `timeout`."""
        raise NotImplementedError


class BuiltInRule(RuleComponent):
    def load(self, name: str, source: FunctionSource) -> LoadedRule:
        return LoadedRule(lambda rollouts: [self.outcome(name, rollouts[0])])

    def outcome(self, name: str, rollout: Rollout) -> Outcome:
        raise NotImplementedError


class Rule(RuleComponent):
    """A component type of your own. Its fields are its keys, and `type` is a Literal of its name.

    `score` takes the arguments that it names, and returns what a reward function may.
    """

    takes_outputs = True
    role: ClassVar[Role] = "by_values"

    def score(self, *arguments: Any, **named: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no `score` method")

    def load(self, name: str, source: FunctionSource) -> LoadedRule:
        return UserFunction(self.score).as_rule(self.view, self.marks)
