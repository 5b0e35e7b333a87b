"""A component's `when`."""

from collections.abc import Mapping

from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.templates import (
    ExpressionError,
    ScoreAbsent,
    absent_score,
    evaluate,
    nested,
)
from rewardline._pipeline.rollouts.text import variables
from rewardline._pipeline.rollouts.types import Failure, Outcome, Rollout, Score


def stopped_by_gate(
    rubric: Rubric, name: str, rollout: Rollout, scores: Mapping[str, Score]
) -> Outcome | None:
    """The rollout's outcome if the component is not to score it."""
    component = rubric.components[name]
    if component.when is None:
        return None
    needed = {
        score: value if isinstance(value := scores.get(score), float) else absent_score(score)
        for need in rubric.needs[name]
        for score in rubric.components[need].weights(need)
    }
    try:
        applies = evaluate(
            component.when, variables(rollout, component.view, component.marks) | nested(needed)
        )
    except ScoreAbsent as absent:
        cause = scores.get(absent.args[0])
        failed = isinstance(cause, Failure) and Failure(cause.kind, f"needs {absent}: {cause.message}")
        return Outcome(failed or None)
    except ExpressionError as error:
        return Outcome(Failure("invalid", f"when: {error}"))
    return None if applies else Outcome(None)
