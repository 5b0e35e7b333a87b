"""The rules that need no code of the user's."""

import re

from rewardline._pipeline.components.base import Format, Given, Length
from rewardline._pipeline.rollouts.text import completion_text, reasoning_opened_by
from rewardline._pipeline.rollouts.types import Failure, Outcome, Rollout


def score_format(rule: Format, name: str, rollout: Rollout) -> Outcome:
    written = completion_text(rollout, rule.view, rule.marks)
    text = rule.marks.without_end_tokens(written)
    if rule.tags is None:
        # A pattern may ask for the end token itself.
        return Outcome(float(any(re.search(rule.pattern or "", each) for each in {text, written})))
    opened = reasoning_opened_by(rollout.prompt, rule.marks) if rule.view == "full" else ""
    if not text.lstrip().startswith(opened):
        text = opened + text
    return Outcome(float(_is_just_tags(text, rule.tags)))


def _is_just_tags(text: str, tags: list[str]) -> bool:
    marks = [mark for tag in tags for mark in (f"<{tag}>", f"</{tag}>")]
    pieces = re.split(f"({'|'.join(map(re.escape, marks))})", text)
    outside = pieces[::4]
    return pieces[1::2] == marks and not "".join(outside).strip()


def score_length(rule: Length, name: str, rollout: Rollout) -> Outcome:
    length = rollout.length
    if rule.unit == "characters":
        length = len(rule.marks.without_end_tokens(completion_text(rollout, rule.view, rule.marks)))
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
