"""Finds a completion's one final answer. The reference's value plays no part in choosing it."""

import re
from collections import deque
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal

from rewardline._pipeline.answers.enclosures import LONGEST_ANSWER, Enclosure, boxes, fields, tags
from rewardline._pipeline.answers.notation import strip_markup
from rewardline._pipeline.answers.phrases import MOST_MARKS, NEARBY, Mark, phrases
from rewardline._pipeline.answers.scripts import fold
from rewardline._pipeline.answers.sentences import Found, conclusion, sentence_end
from rewardline._pipeline.answers.statements import has_prose, opens_with_value, stated_value
from rewardline._pipeline.answers.unit_names import is_unit
from rewardline._pipeline.answers.units import unit_end
from rewardline._pipeline.answers.words import (
    AND,
    CALCULATION,
    CASE,
    CORRECTION,
    DENIAL,
    DENIED_AFTER,
    DENIED_BEFORE,
    FINAL,
    HEDGE,
    IF,
    OR,
    SO,
    WITHDRAWAL,
)

StrictPlace = Literal["box", "tag"] | re.Pattern[str]

_CUE = re.compile(rf"(?P<hedge>{HEDGE.pattern}|{IF}|{CASE})|{CORRECTION.pattern}|{SO}|{FINAL}")
_NO_ANSWER = re.compile(r"\b(?:none|nothing|un(?:defined|known|clear|certain)|infinite|yes|true|false)\b")
_ALTERNATIVE_AFTER = re.compile(rf"[ ,(]*{OR}[ ,:]+(?:(?:{HEDGE.pattern}|else) )?(.+)")
_ALTERNATIVE_BEFORE = re.compile(rf"(?<![\w/^{{}}.])(-?\d[\d.]*|\(?[A-J]\)?),? {OR} +$")


def final_answer(completion: str, parts: int = 1) -> Found | None:
    """`parts` is how many values the question wants; that many boxes are read as one list."""
    return _read(fold(completion).replace("\r", "").strip(), parts, marked=False)


def marked_answers(solution: str) -> list[Found | None]:
    """A worked solution's answer, which is None if its marker has none. Other text gives an empty list."""
    text = fold(solution).replace("\r", "").strip()
    # On the first line, `A:` starts a ratio or an option.
    marks = [mark for mark in _marks(text, parts=1) if mark.kind != "initial" or mark.start]
    return [_last_marked(text, marks, parts=1)] if marks else []


def answers_in(completion: str, place: StrictPlace) -> list[str]:
    """Every distinct text in the place, whole. There are none if one of them is cut off."""
    contents: list[str | None]
    if isinstance(place, re.Pattern):
        contents = [_captured(match) for match in place.finditer(completion)]
    elif place == "box":
        contents = [box.content for box in boxes(completion)]
    else:
        contents = [tag.content for tag in tags(completion)]
    answers = [content for content in dict.fromkeys(contents) if content != ""]
    whole = [answer for answer in answers if answer and len(answer) <= LONGEST_ANSWER]
    return whole if len(whole) == len(answers) <= MOST_MARKS else []


def _captured(match: re.Match[str]) -> str:
    if "answer" in match.re.groupindex:
        return (match["answer"] or "").strip()
    return next((group for group in match.groups() or (match[0],) if group is not None), "").strip()


def _read(text: str, parts: int, *, marked: bool) -> Found | None:
    marks = _marks(text, parts)
    return _last_marked(text, marks, parts) if marks else conclusion(text, marked=marked)


def _marks(text: str, parts: int) -> list[Mark]:
    """Markers in order. An outer one hides those inside it, and a box hides the phrase that leads to it."""
    marks: list[Mark] = []
    for candidates in (
        _containers("tag", tags(text), parts),
        _containers("field", fields(text), parts),
        (_box(text, box) for box in deque(boxes(text), MOST_MARKS)),
        phrases(text),
    ):
        marks += [
            mark
            for mark in candidates
            if not any(mark.start < other.end and other.start < mark.end for other in marks)
        ]
    kept: list[Mark] = []
    for mark in sorted(marks, key=lambda mark: mark.start):
        if not (kept and _is_remark_on(kept[-1], mark, text)):
            kept.append(mark)
    return kept


def _containers(kind: str, enclosures: Iterator[Enclosure], parts: int) -> Iterator[Mark]:
    for each in deque(enclosures, MOST_MARKS):
        found = _read(each.content, parts, marked=True) if each.content else None
        yield Mark(kind, each.start, each.end, found)


def _box(text: str, box: Enclosure) -> Mark:
    before = strip_markup(text[max(box.start - 24, 0) : box.start])
    after = re.sub(r"^\s*", " ", strip_markup(text[box.end : box.end + NEARBY].partition("\n")[0]))
    denied = re.search(r"(?:\bnot|n't be) $", before) or DENIED_BEFORE.search(before)
    if box.content is None or denied or (not after.isascii() and DENIED_AFTER.match(after, 1)):
        return Mark("box", box.start, box.end, None)
    unit = after[: unit_end(after, 0, nouns=False)]
    is_measured = (
        unit and is_unit(re.split(r"[ /^²³]", unit[1:])[0]) and re.fullmatch(r"-?[\d.]+", box.content)
    )
    return Mark("box", box.start, box.end, Found(box.content + (unit if is_measured else ""), box.content))


def _is_remark_on(answer: Mark, later: Mark, text: str) -> bool:
    """Words describe an answer that is a value. They replace one that is words, or that they take back."""
    if not (later.may_be_remark and answer.found) or answer.may_be_remark:
        return False
    said = text[max(answer.end, later.start - NEARBY) : later.end]
    is_words = has_prose(answer.found.value) and not re.search(r"\d", answer.found.value)
    return not (is_words or any(cue.search(said) for cue in (CORRECTION, DENIAL, _NO_ANSWER)))


def _last_marked(text: str, marks: list[Mark], parts: int) -> Found | None:
    last = marks[-1]
    if last.found is None:
        return None
    if withdrawal := WITHDRAWAL.match(text, last.end):
        rest = text[withdrawal.end() :]
        return conclusion(rest) if re.search(r"\d", rest) else None
    together = [last]
    for later, earlier in pairwise(reversed(marks)):
        if not _offers_both(earlier, later, text):
            break
        together.insert(0, earlier)
    if len(marks) == parts and all(mark.kind == "box" for mark in marks):
        together = marks
    values = [mark.found.value for mark in together if mark.found]
    if last.kind in ("box", "tag"):
        values = _alternative_before(text, together[0].start) + values
    values = list(dict.fromkeys(values + _alternative_after(text, last.end)))
    if len(values) == 1:
        return last.found
    listed = (" or " if HEDGE.search(text, together[0].end, last.start) else ", ").join(values)
    return Found(listed, listed, tuple(values)) if len(listed) <= LONGEST_ANSWER else None


def _offers_both(earlier: Mark, later: Mark, text: str) -> bool:
    """Whether the first answer still stands. Between two boxes it does until something replaces it.

    So alternatives are caught in a language whose words we do not know.
    """
    gap = strip_markup(text[max(earlier.end, later.start - NEARBY) : later.start])
    is_near = later.start - earlier.end <= NEARBY
    if not is_near:
        gap = re.split(r"[.\n]", gap)[-1]
    if HEDGE.search(gap, max(len(gap) - 16, 0)):
        return True
    if cues := list(_CUE.finditer(gap)):
        # The cue nearest to the later answer decides. A bare `if` also opens many a remark.
        return bool(cues[-1]["hedge"] and (HEDGE.search(gap) or (is_near and earlier.kind == later.kind)))
    if not is_near or earlier.kind != later.kind:
        return False
    if later.kind in ("box", "tag", "field"):
        return not CALCULATION.search(gap)
    return not re.search(r"\w", re.sub(rf"\\text|{AND}|\b(?i:the|my|la|die)\b|\d[.)] ", "", gap))


def _alternative_before(text: str, start: int) -> list[str]:
    other = _ALTERNATIVE_BEFORE.search(strip_markup(text[max(start - NEARBY, 0) : start]))
    return [other[1]] if other else []


def _alternative_after(text: str, end: int) -> list[str]:
    following = strip_markup(text[end : end + NEARBY]).lstrip(". \n")
    other = _ALTERNATIVE_AFTER.match(following[: sentence_end(following)])
    value = other and opens_with_value(other[1]) and stated_value(other[1].rstrip(")."), marked=True)
    # With a unit, as in `120 or 2 hours`, it says the same thing again.
    return [value] if value and not (has_prose(value) and any(map(is_unit, value.split()))) else []
