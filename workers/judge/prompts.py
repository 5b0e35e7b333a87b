"""From a job to the questions that a judge is asked: one for each criterion and sample."""

import json
import math
import random
from dataclasses import dataclass
from typing import Any

from rewardline._pipeline.common.json_values import content_hash, to_jsonable
from rewardline._pipeline.components.judge import Judge
from rewardline._pipeline.rollouts.templates import ExpressionError, evaluate, render
from rewardline._pipeline.rollouts.text import group_variables, variables
from rewardline._pipeline.rollouts.types import Rollout
from rewardline._workers.endpoints.providers import Messages

MOST_CRITERIA = 1000


@dataclass(frozen=True)
class Question:
    messages: Messages
    request: str
    """The hash under which its verdict is stored."""
    sample: int
    order: list[int]
    """The job's rollouts in the order in which the judge sees them."""
    criterion: Any = None
    weight: float = 1


def questions_of(
    name: str, judge: Judge, rollouts: list[Rollout], schema: dict[str, Any] | None
) -> list[Question]:
    """None at all if the list of criteria is empty. Raises ExpressionError."""
    each = [variables(rollout, judge.view, judge.marks) for rollout in rollouts]
    # Without the cache, a verdict is still stored, but under a key that only this very work will ask for.
    salt = [] if judge.cache else [name, rollouts[0].id]
    questions = []
    for sample in range(judge.samples):
        order = _shuffled(each, sample) if judge.whole_group else [0]
        names = group_variables([each[index] for index in order]) if judge.whole_group else each[0]
        for criterion, weight in _criteria(judge, names):
            messages = _messages(judge, names | {"criterion": criterion}, schema)
            questions.append(
                Question(messages, content_hash([messages, *salt]), sample, order, criterion, weight)
            )
    return questions


def _shuffled(each: list[dict[str, Any]], sample: int) -> list[int]:
    """Judges favour some positions. The order follows from the content, so the same group asks the same."""
    order = sorted(range(len(each)), key=lambda index: each[index]["completion"])
    random.Random(
        content_hash([each[0]["prompt"], [each[index]["completion"] for index in order], sample])
    ).shuffle(order)
    return order


def _criteria(judge: Judge, names: dict[str, Any]) -> list[tuple[Any, float]]:
    if judge.for_each is None:
        return [(None, 1)]
    try:
        criteria = to_jsonable(evaluate(judge.for_each, names))
    except (ExpressionError, ValueError) as error:
        raise ExpressionError(f"for_each: {error}") from None
    if not isinstance(criteria, list | None) or len(criteria or []) > MOST_CRITERIA:
        raise ExpressionError(f"for_each: should give a list of at most {MOST_CRITERIA} criteria")
    return [(criterion, weight) for criterion in criteria or [] if (weight := _weight(criterion))]


def _weight(criterion: Any) -> float:
    weight = criterion.get("weight", criterion.get("points", 1)) if isinstance(criterion, dict) else 1
    if not isinstance(weight, int | float) or not abs(weight) < 1e12 or math.isnan(weight):
        raise ExpressionError(f"for_each: a criterion's weight should be a number, not {weight!r}")
    return weight


def _messages(judge: Judge, names: dict[str, Any], schema: dict[str, Any] | None) -> Messages:
    try:
        system = [{"role": "system", "content": render(judge.system, names)}] if judge.system else []
        prompt = render(judge.prompt, names)
    except ExpressionError as error:
        raise ExpressionError(f"prompt: {error}") from None
    return _chat(system, prompt, schema)


def trial_messages(judge: Judge | None, schema: dict[str, Any] | None) -> Messages:
    """Shaped like the judge's questions, whose templates may need data that `check` lacks."""
    system = [{"role": "system", "content": "Be brief."}] if judge and judge.system else []
    return _chat(system, "Reply with the one word: ready", schema)


def _chat(system: Messages, prompt: str, schema: dict[str, Any] | None) -> Messages:
    if schema:
        # Not every provider enforces a schema, and none is bound to show it to the model.
        prompt += f"\n\nReply with one JSON object that fits this schema: {json.dumps(schema)}"
    return [*system, {"role": "user", "content": prompt}]
