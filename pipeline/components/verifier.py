"""What the rules that check a completion against its reference have in common."""

from typing import ClassVar

from rewardline._pipeline.common.json_values import sanitize_text, shortened
from rewardline._pipeline.components.base import BuiltInRule, Role
from rewardline._pipeline.rollouts.decoding import BadReference
from rewardline._pipeline.rollouts.function_sources import FunctionSource
from rewardline._pipeline.rollouts.functions import LONGEST_VALUE, LoadedRule
from rewardline._pipeline.rollouts.text import completion_text
from rewardline._pipeline.rollouts.types import Failure, Outcome, Rollout, View


class Verifier(BuiltInRule):
    role: ClassVar[Role] = "correctness"
    fingerprint: ClassVar[str]
    """Raise its number whenever some completion would score differently."""

    view: View = "answer"

    def warm_up(self) -> None:
        """Imports what scoring needs. Clients import every type, so that is not done at the top of a file."""

    def verify(self, rollout: Rollout) -> tuple[float | Failure, str | None]:
        """The score and its `detail`. Raises BadReference, whatever the completion is."""
        raise NotImplementedError

    def text(self, rollout: Rollout) -> str:
        return completion_text(rollout, self.view, self.marks)

    def load(self, name: str, source: FunctionSource) -> LoadedRule:
        self.warm_up()
        return super().load(name, source)

    def outcome(self, name: str, rollout: Rollout) -> Outcome:
        if rollout.reference is None:
            return Outcome(Failure("invalid", "the group has no `reference`"))
        try:
            score, detail = self.verify(rollout)
        except BadReference as error:
            return Outcome(Failure("invalid", sanitize_text(shortened(str(error), LONGEST_VALUE))))
        if isinstance(score, Failure):
            return Outcome(score)
        return Outcome(score, detail and sanitize_text(shortened(detail, LONGEST_VALUE)), self.fingerprint)
