"""The `math` component's scorer."""

from pipeline.config.components import Math
from pipeline.views import completion_text, prompt_text
from pipeline.vocabulary import Failure, Outcome, Rollout


def score_math(rule: Math, name: str, rollout: Rollout) -> Outcome:
    from workers.rules.math import BadReference, grade  # loads sympy

    if not isinstance(rollout.reference, str):
        problem = (
            "has no `reference`" if rollout.reference is None else "needs text or a number as `reference`"
        )
        return Outcome(Failure("invalid", f"the group {problem}"))
    try:
        graded = grade(
            rollout.reference, completion_text(rollout, rule.view, rule.marks), prompt_text(rollout.prompt)
        )
    except BadReference as error:
        return Outcome(Failure("invalid", str(error)))
    return Outcome(float(graded.correct), detail=graded.answer)
