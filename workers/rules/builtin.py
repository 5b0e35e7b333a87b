"""The rules that need no code of the user's."""

import re

from pipeline.config.components import Format, Given, Length, Math
from pipeline.views import THINK, completion_text, opens_reasoning, prompt_text
from pipeline.vocabulary import Failure, Outcome, Rollout


def score_math(rule: Math, name: str, rollout: Rollout) -> Outcome:
    from workers.rules.math import BadReference, grade  # loads sympy

    if not isinstance(rollout.reference, str):
        problem = (
            "has no `reference`" if rollout.reference is None else "needs text or a number as `reference`"
        )
        return Outcome(Failure("invalid", f"the group {problem}"))
    try:
        graded = grade(rollout.reference, completion_text(rollout, rule.view), prompt_text(rollout.prompt))
    except BadReference as error:
        return Outcome(Failure("invalid", str(error)))
    return Outcome(float(graded.correct), detail=graded.answer)


def score_format(rule: Format, name: str, rollout: Rollout) -> Outcome:
    text = completion_text(rollout, rule.view)
    if rule.tags is None:
        return Outcome(float(re.search(rule.pattern or "", text) is not None))
    if rule.view == "full" and opens_reasoning(rollout.prompt) and not text.lstrip().startswith(THINK):
        text = THINK + text
    return Outcome(float(_is_just_tags(text, rule.tags)))


def _is_just_tags(text: str, tags: list[str]) -> bool:
    marks = [mark for tag in tags for mark in (f"<{tag}>", f"</{tag}>")]
    pieces = re.split(f"({'|'.join(map(re.escape, marks))})", text)
    outside = pieces[::4]
    return pieces[1::2] == marks and not "".join(outside).strip()


def score_length(rule: Length, name: str, rollout: Rollout) -> Outcome:
    length = rollout.length if rule.unit == "tokens" else len(completion_text(rollout, rule.view))
    if length is None:
        return Outcome(Failure("invalid", "`unit: tokens` needs the group's `lengths`"))
    excess = length - (rule.limit - rule.buffer)
    return Outcome(0.0 if excess <= 0 else -1.0 if excess >= rule.buffer else -excess / rule.buffer)


def score_given(rule: Given, name: str, rollout: Rollout) -> Outcome:
    given = {key: float(score) if isinstance(score, str) else score for key, score in rollout.given.items()}
    names = rule.weights(name)
    if given.keys().isdisjoint(names):
        return Outcome(Failure("invalid", f"the group's `scores` has no {' or '.join(map(repr, names))}"))
    if rule.outputs:
        return Outcome({key: given.get(f"{name}.{key}") for key in rule.outputs})
    return Outcome(given[name])
