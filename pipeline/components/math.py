"""`type: math`: is the final answer the reference?"""

import re
from typing import Annotated, Literal

from rewardline._pipeline.common.sections import (
    Regex,
    Section,
    added,
    or_say,
)
from rewardline._pipeline.components.base import BuiltInRule
from rewardline._pipeline.rollouts.function_sources import FunctionSource
from rewardline._pipeline.rollouts.functions import LoadedRule
from rewardline._pipeline.rollouts.text import completion_text, prompt_text
from rewardline._pipeline.rollouts.types import Failure, Outcome, Rollout, View

FINGERPRINT = "math@2"  # raise it whenever some completion would score differently


class AnswerPattern(Section):
    pattern: Regex


AnswerPlace = Annotated[
    Literal["auto", "box", "tag"] | AnswerPattern, or_say("should be auto, box, tag or {pattern: REGEX}")
]


def compiled(place: AnswerPlace) -> Literal["auto", "box", "tag"] | re.Pattern[str]:
    return re.compile(place.pattern) if isinstance(place, AnswerPattern) else place


class Math(BuiltInRule):
    role = "correctness"
    imports_slowly = True

    type: Literal["math"]
    view: View = "answer"
    answer: AnswerPlace = added("auto")

    def load(self, name: str, source: FunctionSource) -> LoadedRule:
        from rewardline._pipeline.answers import warm_up

        warm_up()
        return super().load(name, source)

    def outcome(self, name: str, rollout: Rollout) -> Outcome:
        from rewardline._pipeline.answers import BadReference, grade

        if rollout.reference is None:
            return Outcome(Failure("invalid", "the group has no `reference`"))
        completion = completion_text(rollout, self.view, self.marks)
        try:
            graded = grade(rollout.reference, completion, prompt_text(rollout.prompt), compiled(self.answer))
        except BadReference as error:
            return Outcome(Failure("invalid", str(error)))
        return Outcome(float(graded.correct), detail=graded.answer, fingerprint=FINGERPRINT)
