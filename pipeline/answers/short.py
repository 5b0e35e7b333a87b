"""Finds an answer that is a few words, such as a name, and not a value."""

import re
from collections import deque
from typing import Literal

from rewardline._pipeline.answers.enclosures import boxes, tags
from rewardline._pipeline.answers.extract import StrictPlace, answers_in
from rewardline._pipeline.answers.notation import unwrap_styles
from rewardline._pipeline.answers.words import ANSWER, IS

_ANNOUNCED = re.compile(
    rf"{ANSWER}[*_]{{0,2}} ?(?:[:\uff1a]|{IS}[*_]{{0,2}}[:\uff1a]?)[*_]{{0,2}}\s*"
    rf"|(?m:^)[#*_ ]{{0,8}}(?i:final )?{ANSWER}[*_ \r]{{0,4}}\n\s*"  # a heading
)
# "This answer is from memory" describes an answer, and gives none.
_REMARK = re.compile(r"(?i)(?<=\bth(?:is|at) )answer is(?!:)")
_LATEX_SPACE = re.compile(r"\\[ ,;:]|~")


def short_answers(completion: str, place: Literal["auto"] | StrictPlace) -> list[str]:
    """Under `auto` there is one at most, so a list of guesses gains nothing."""
    answers = [_last(completion)] if place == "auto" else answers_in(completion, place)
    plain = (_LATEX_SPACE.sub(" ", unwrap_styles(each)) if "\\" in each else each for each in answers)
    return [answer.strip() for answer in plain if answer.strip()]


def _last(text: str) -> str:
    """The last tag, and within it the last box, or else the line after the last `Answer:`, or else all."""
    if tag := deque(tags(text), 1):
        text = tag[0].content or ""
    if box := deque(boxes(text), 1):
        return box[0].content or ""
    announced = (each for each in _ANNOUNCED.finditer(text) if not _REMARK.match(text, each.start()))
    if phrase := deque(announced, 1):
        return text[phrase[0].end() :].partition("\n")[0]
    return text
