"""Joins the steps: read the reference, find the answer, compare the two."""

import re
from dataclasses import dataclass
from functools import lru_cache

from workers.rules.math.choices import judge_choice
from workers.rules.math.compare import count_parts, equivalent, same_text
from workers.rules.math.extract import final_answer, marked_answer
from workers.rules.math.notation import closing_braces, normalize, split_list, strip_markup
from workers.rules.math.numerals import read_number
from workers.rules.math.units import drop_scale_named_in, split_unit

_SOLUTION = re.compile(r"\\boxed|\\fbox|####|<answer>")
_ALL_TEXT = re.compile(r"\\text\{([^{}]*)\}")
_BREAKS_OFF = re.compile(r"(?:[=^_/]|\\(?:frac(?:\{[^{}]*\})?|sqrt|cdot|times))$")


@dataclass(frozen=True)
class Grade:
    correct: bool
    answer: str | None  # the extracted answer, None if there is none


class BadReference(ValueError):
    """The reference is empty or unreadable, so no completion can be graded against it."""


def grade(reference: str, completion: str, prompt: str = "") -> Grade:
    """Sets no time limit: the caller runs this in a process that it can kill."""
    expected = _read_reference(reference)
    found = final_answer(completion, parts=count_parts(expected))
    if found is None:
        return Grade(correct=False, answer=None)
    if (literal := _literal(reference)) is not None:
        return Grade(
            correct=literal in (_spelling(found.value), _spelling(found.statement)), answer=found.value
        )
    if same_text(expected, normalize(found.statement)):
        return Grade(correct=True, answer=found.statement)
    answer = normalize(found.value)
    correct = judge_choice(expected, answer, prompt)
    if correct is None:
        correct = equivalent(expected, answer) or equivalent(expected, drop_scale_named_in(prompt, answer))
    return Grade(correct=correct, answer=found.value)


def warm_up() -> None:
    """Imports SymPy and fills the LaTeX parser's caches, so that no rollout's timeout pays for it."""
    grade(r"\frac{\sqrt{2}}{2}", r"\boxed{2^{-1/2}}")


def _literal(reference: str) -> str | None:
    """A reference set wholly as text, with digits that are no quantity (a time, a date), is a string.

    As in math-verify, an answer that is partly maths and partly text does not equal it.
    """
    text = _ALL_TEXT.fullmatch(strip_markup(reference).strip())
    if text is None or not re.search(r"\d", text[1]) or re.match(r" ?\([A-J]\)", text[1]):
        return None
    parts = split_list(normalize(text[1]))
    is_quantity = all(read_number(split_unit(part).value.replace(",", "")) for part in parts)
    return None if is_quantity else _spelling(reference)


def _spelling(text: str) -> str:
    text = strip_markup(text).strip()
    wrapped = _ALL_TEXT.fullmatch(text)
    return re.sub(r"\s", "", wrapped[1] if wrapped else text).rstrip(".").lower()


@lru_cache(maxsize=256)
def _read_reference(reference: str) -> str:
    if not reference.strip():
        raise BadReference("the reference is empty")
    shown = repr(reference[:80])
    if _SOLUTION.search(reference):
        found = marked_answer(reference)
        if found is None:
            raise BadReference(f"the reference {shown} has an answer marker without an answer")
        reference = found.value
    # A number that ends in a bare caret is an angle whose \circ was lost to string escaping.
    expected = re.sub(r"^([\d.]+)\^$", r"\1^\\circ", normalize(reference))
    if not re.search(r"[^\s{}()\[\].,;:?!\\+*/_-]", expected):
        raise BadReference(f"the reference {shown} holds no answer")
    if None in closing_braces(expected).values():
        raise BadReference(f"the reference {shown} has a brace that is never closed")
    if len(expected) > 1 and _BREAKS_OFF.search(expected):
        raise BadReference(f"the reference {shown} breaks off inside an expression")
    return expected
