"""The `math` component's scorer."""

import re

from rewardline._pipeline.components.base import AnswerPattern, Math
from rewardline._pipeline.rollouts.text import completion_text, prompt_text
from rewardline._pipeline.rollouts.types import Failure, Outcome, Rollout

FINGERPRINT = "math@2"  # raise it whenever some completion would score differently


def score_math(rule: Math, name: str, rollout: Rollout) -> Outcome:
    from rewardline._workers.rules.math import (  # other rules need not compile its patterns
        BadReference,
        grade,
    )

    if rollout.reference is None:
        return Outcome(Failure("invalid", "the group has no `reference`"))
    completion = completion_text(rollout, rule.view, rule.marks)
    place = re.compile(rule.answer.pattern) if isinstance(rule.answer, AnswerPattern) else rule.answer
    try:
        graded = grade(rollout.reference, completion, prompt_text(rollout.prompt), place)
    except BadReference as error:
        return Outcome(Failure("invalid", str(error)))
    return Outcome(float(graded.correct), detail=graded.answer, fingerprint=FINGERPRINT)
