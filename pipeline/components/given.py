"""`type: given`: a score that the trainer sends with the group."""

from typing import Any, Literal

from rewardline._pipeline.common.sections import added
from rewardline._pipeline.components.base import BuiltInRule, Scoped
from rewardline._pipeline.rollouts.types import Failure, Outcome, Rollout


class Given(Scoped, BuiltInRule):
    takes_outputs = comes_with_group = True
    role = "by_values"

    type: Literal["given"]
    scope: Literal["rollout", "turn"] = added("rollout")

    def outcome(self, name: str, rollout: Rollout) -> Outcome:
        given = {key: _restored(score) for key, score in rollout.given.items()}
        names = self.weights(name)
        if given.keys().isdisjoint(names):
            return Outcome(Failure("invalid", f"the group's `scores` has no {' or '.join(map(repr, names))}"))
        if self.outputs:
            return Outcome({key: given.get(f"{name}.{key}") for key in self.outputs})
        return Outcome(given[name])


def _restored(score: Any) -> Any:
    """NaN and infinity are stored as text."""
    if isinstance(score, list):
        return [_restored(each) for each in score]
    return float(score) if isinstance(score, str) else score
