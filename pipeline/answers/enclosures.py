"""Finds the markers that enclose an answer: boxes, tags, and the fields of a JSON object."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from rewardline._pipeline.answers.notation import closing_braces
from rewardline._pipeline.answers.words import ANSWER

LONGEST_ANSWER = 2000
QUOTED = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'"""

_BOX = re.compile(r"\\(?:boxed|fbox|framebox)(?![a-zA-Z])\s{0,8}")
_UNBRACED = re.compile(r"-?\d{1,100}(?:\.\d{1,100})?|[A-J]\b")
_PERCENT_SIGN = re.compile(r"[$ ]{0,3}(?:\\\) ?)?(?:\\?%|percent\b)")
_TAG = re.compile(r"<(/?)(?:final_)?answer>", re.I)
_NAMES_THE_TAG = re.compile(
    r"""[`'"]?(?: tags?\b| block\b| ?标签| ?タグ| ?태그)|[`'"][ .,]| [a-z ,]{1,80}\.$"""
)
_OBJECT = re.compile(r"""\{\s{0,40}["']""")
_FIELD = re.compile(
    rf"""[{{,]\s{{0,40}}["'](?i:(?P<final>final[_ ]?|correct[_ ]?|最终)?"""
    rf"""(?:(?P<answer>answer|{ANSWER})|result|value|choice))"""
    rf"""["']\s{{0,4}}:\s{{0,40}}+(?P<value>{QUOTED}|\[[^{{}}:]{{0,{LONGEST_ANSWER}}}\]|"""
    r"""(?:[^,{}\n]|(?<=\d),(?=\d))++)"""
)


@dataclass(frozen=True)
class Enclosure:
    start: int
    end: int
    content: str | None  # None: it is cut off. An empty one repeats the instruction, and is left out.


def boxes(text: str) -> Iterator[Enclosure]:
    closing = closing_braces(text) if _BOX.search(text) else {}
    covered = 0
    for box in _BOX.finditer(text):
        start = box.end()
        if box.start() < covered:
            continue
        if (end := closing.get(start)) and end - start <= LONGEST_ANSWER:
            content, covered = text[start + 1 : end].strip(), end + 1
        elif bare := _UNBRACED.match(text, start):
            content, covered = bare[0], bare.end()
        else:
            if start in closing or start == len(text):
                yield Enclosure(box.start(), start, None)
            continue
        if content:
            is_percent = _PERCENT_SIGN.match(text, covered) and "%" not in content
            yield Enclosure(box.start(), covered, rf"{content}\%" if is_percent else content)


def tags(text: str) -> Iterator[Enclosure]:
    found = list(_TAG.finditer(text))
    for opening, closing in pairwise(found):
        content = text[opening.end() : closing.start()].strip() if closing[1] and not opening[1] else ""
        if content.strip("`'\". ") not in ("", "and"):  # as in "between <answer> and </answer>"
            yield Enclosure(opening.start(), closing.end(), content)
    if found and not found[-1][1] and not _NAMES_THE_TAG.match(text, found[-1].end()):
        yield Enclosure(*found[-1].span(), None)


def fields(text: str) -> Iterator[Enclosure]:
    """Each spans its whole object, so that nothing is read from the object's other strings."""
    covered = 0
    for start, end in closing_braces(text).items() if _OBJECT.search(text) else ():
        if start < covered or not _OBJECT.match(text, start):
            continue
        covered = end + 1 if end else len(text)
        ranked = [
            ((bool(field["final"]), bool(field["answer"])), unquote(field["value"].strip()))
            for field in _FIELD.finditer(text, start, covered)
        ]
        if ranked:
            best = max(rank for rank, _ in ranked)
            values = dict.fromkeys(value for rank, value in ranked if rank == best)
            content = " or ".join(values)
            yield Enclosure(start, covered, content if end and len(content) <= LONGEST_ANSWER else None)


def unquote(text: str) -> str:
    r"""A JSON parser would read the `\f` of a carelessly written `"\frac12"` as a form feed."""
    if not re.fullmatch(QUOTED, text):
        return text
    return re.sub(
        r"""\\(?:(["'\\/])|u(?![dD][89a-fA-F])([\da-fA-F]{4})|n(?![a-z]))""",
        lambda escape: escape[1] or (chr(int(escape[2], 16)) if escape[2] else "\n"),
        text[1:-1],
    )
