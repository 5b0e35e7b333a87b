"""What comes between a stored rollout and a component's scorer: `reference`, `needs` and `when`."""

from collections.abc import Mapping
from dataclasses import replace

from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.templates import (
    ExpressionError,
    ScoreAbsent,
    absent_score,
    evaluate,
    evaluate_to_json,
    expression_names,
    nested,
)
from rewardline._pipeline.rollouts.text import variables
from rewardline._pipeline.rollouts.types import Failure, Outcome, Rollout, Score
from rewardline._pipeline.scoring.groups import number_as_text


def for_scorer(rubric: Rubric, name: str, rollout: Rollout, scores: Mapping[str, Score]) -> Rollout | Outcome:
    """The rollout as the component is to see it, or its outcome if the component is not to score it."""
    component = rubric.components[name]
    if component.reference is not None:
        try:
            found = evaluate_to_json(component.reference, variables(rollout, component.view, component.marks))
            rollout = replace(rollout, reference=number_as_text(found))
        except ExpressionError as error:
            # A gate such as `metadata.tests is defined` says that this rollout needs none.
            gate_decides = component.when and "reference" not in expression_names(component.when)
            stopped = stopped_by_gate(rubric, name, rollout, scores) if gate_decides else None
            return stopped or Outcome(Failure("invalid", f"reference: {error}"))
    if needed := component.reads_scores_of:
        raw = {
            score: value if isinstance(value := scores.get(score), float) else None
            for need in needed
            for score in rubric.components[need].weights(need)
        }
        rollout = replace(rollout, scores=raw)
    return stopped_by_gate(rubric, name, rollout, scores) or rollout


def stopped_by_gate(
    rubric: Rubric, name: str, rollout: Rollout, scores: Mapping[str, Score]
) -> Outcome | None:
    """The rollout's outcome if the component is not to score it."""
    component = rubric.components[name]
    if component.when is None:
        return None
    needed = {
        score: value if isinstance(value := scores.get(score), float) else absent_score(score)
        for need in rubric.gated_on[name]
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
