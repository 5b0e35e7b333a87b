"""Reads a reference: an answer, a worked solution, or a list of accepted answers."""

import re
from decimal import Decimal
from functools import lru_cache

from rewardline._pipeline.answers.enclosures import QUOTED, unquote
from rewardline._pipeline.answers.extract import marked_answers
from rewardline._pipeline.answers.notation import closing_braces, normalize
from rewardline._pipeline.rollouts.decoding import BadReference

_MARKER = re.compile(r"\\boxed|\\fbox|####|<answer>")
_ENCODED_LIST = re.compile(rf"\[(?:\s*+(?:{QUOTED})\s*+,?)++\s*+\]")
_BREAKS_OFF = re.compile(r"(?:[=^_/]|\\(?:frac(?:\{[^{}]*\})?|sqrt|cdot|times))$")


def accepted_answers(reference: object) -> list[str]:
    """Normalized. One unreadable entry spoils a list, since it may be the one that a completion gives."""
    if isinstance(reference, str) and _ENCODED_LIST.fullmatch(reference.strip()):
        reference = [unquote(entry) for entry in re.findall(QUOTED, reference)]
    entries = reference if isinstance(reference, list | tuple) else [reference]
    if not entries:
        raise BadReference("the reference is an empty list")
    return [_read(_as_text(entry)) for entry in entries]


def _as_text(entry: object) -> str:
    if isinstance(entry, str):
        return entry
    if isinstance(entry, int | float) and not isinstance(entry, bool) and Decimal(entry).is_finite():
        return format(Decimal(repr(entry)), "f").removesuffix(".0")
    raise BadReference(f"the group needs text, a number or a list of those as `reference`, not {entry!r:.80}")


@lru_cache(maxsize=256)
def _read(reference: str) -> str:
    if not reference.strip():
        raise BadReference("the reference is empty")
    shown = repr(reference[:80])
    marked = marked_answers(reference)
    if marked and marked[0]:
        reference = marked[0].value
    elif marked or _MARKER.search(reference):
        raise BadReference(f"the reference {shown} has an answer marker without an answer")
    # A number that ends in a bare caret is an angle whose \circ was lost to string escaping.
    expected = re.sub(r"^([\d.]+)\^$", r"\1^\\circ", normalize(reference))
    if not re.search(r"[^\s{}()\[\].,;:?!\\+*/_-]", expected):
        raise BadReference(f"the reference {shown} holds no answer")
    if None in closing_braces(expected).values():
        raise BadReference(f"the reference {shown} has a brace that is never closed")
    if len(expected) > 1 and _BREAKS_OFF.search(expected):
        raise BadReference(f"the reference {shown} breaks off inside an expression")
    return expected
