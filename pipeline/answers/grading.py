"""Joins the steps: read the reference, find the answer, compare the two."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

from rewardline._pipeline.answers.choices import judge_choice
from rewardline._pipeline.answers.compare import count_parts, equivalent, same_text
from rewardline._pipeline.answers.enclosures import LONGEST_ANSWER
from rewardline._pipeline.answers.extract import StrictPlace, answers_in, final_answer
from rewardline._pipeline.answers.notation import normalize
from rewardline._pipeline.answers.numerals import with_decimal_point
from rewardline._pipeline.answers.references import accepted_answers
from rewardline._pipeline.answers.sentences import Found
from rewardline._pipeline.answers.units import drop_scale_named_in, spell_out_unit
from rewardline._pipeline.answers.words import DECIMAL_COMMA, are_opposed


@dataclass(frozen=True)
class Grade:
    correct: bool
    answer: str | None  # the extracted answer, None if there is none


def grade(
    reference: object, completion: str, prompt: str = "", place: Literal["auto"] | StrictPlace = "auto"
) -> Grade:
    """Sets no time limit: the caller runs this in a process that it can kill."""
    accepted = accepted_answers(reference)
    if place != "auto":
        answers = answers_in(completion, place)
        correct = bool(answers) and any(
            all(_is_right(expected, Found(answer, answer), prompt) for answer in answers)
            for expected in accepted
        )
        return Grade(correct, ", ".join(answers)[:LONGEST_ANSWER] or None)
    readings = {parts: final_answer(completion, parts) for parts in set(map(count_parts, accepted))}
    for expected in accepted:
        found = readings[count_parts(expected)]
        if found and _is_right(expected, found, prompt, completion[-LONGEST_ANSWER:]):
            return Grade(correct=True, answer=found.value)
    return Grade(correct=False, answer=found.value if found else None)


@cache
def warm_up() -> None:
    """Imports SymPy and fills the LaTeX parser's caches, so that no rollout's timeout pays for it."""
    grade(r"\frac{\sqrt{2}}{2}", r"\boxed{2^{-1/2}}")


def _is_right(expected: str, found: Found, prompt: str, context: str = "") -> bool:
    if same_text(expected, normalize(found.statement)):
        return True
    if (correct := judge_choice(expected, found, prompt)) is not None:
        return correct
    if are_opposed(expected, found.statement):
        return False
    if equivalent(expected, answer := normalize(found.value)):
        return True
    prompt_uses_comma = bool(DECIMAL_COMMA.search(prompt[-LONGEST_ANSWER:]))
    uses_comma = prompt_uses_comma or bool(DECIMAL_COMMA.search(context))
    # In English a reference of `2,5` is a list, and 2.5 does not answer it.
    reference = with_decimal_point(expected, sure=False) if prompt_uses_comma else expected
    reread = drop_scale_named_in(prompt, normalize(spell_out_unit(found.value)))
    reread = with_decimal_point(reread, sure=uses_comma)
    return (reference, reread) != (expected, answer) and equivalent(reference, reread)
