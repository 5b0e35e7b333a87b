"""`type: function`: a Python function of the user's."""

from typing import Literal

from rewardline._pipeline.common.sections import Name, Names, Seconds, added
from rewardline._pipeline.components.base import RuleComponent, Scoped
from rewardline._pipeline.rollouts.function_sources import FunctionSource
from rewardline._pipeline.rollouts.functions import LoadedRule, load_function


class Function(Scoped, RuleComponent):
    takes_outputs = True
    role = "by_values"

    type: Literal["function"]
    function: Name
    timeout: Seconds = 60
    needs: Names | None = added(None)

    @property
    def reads_scores_of(self) -> list[str]:
        return self.needs or []

    @property
    def uses(self) -> list[tuple[str, str, str]]:
        return [("function", "functions", self.function)]

    def load(self, name: str, source: FunctionSource) -> LoadedRule:
        return load_function(source).as_rule(self.view, self.marks, self.scope, bool(self.needs))
