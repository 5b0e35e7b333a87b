"""The `math` component's scorer."""

import re

from pipeline.config.components import AnswerPattern, Math
from pipeline.views import completion_text, prompt_text
from pipeline.vocabulary import Failure, Outcome, Rollout

FINGERPRINT = "math@2"  # raise it whenever some completion would score differently


def score_math(rule: Math, name: str, rollout: Rollout) -> Outcome:
    from workers.rules.math import BadReference, grade  # other rules need not compile its patterns

    if rollout.reference is None:
        return Outcome(Failure("invalid", "the group has no `reference`"))
    completion = completion_text(rollout, rule.view, rule.marks)
    place = re.compile(rule.answer.pattern) if isinstance(rule.answer, AnswerPattern) else rule.answer
    try:
        graded = grade(rollout.reference, completion, prompt_text(rollout.prompt), place)
    except BadReference as error:
        return Outcome(Failure("invalid", str(error)))
    return Outcome(float(graded.correct), detail=graded.answer, fingerprint=FINGERPRINT)
