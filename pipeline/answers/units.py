"""Separates an answer's value from the unit or the noun that follows it."""

import re
from dataclasses import dataclass

from rewardline._pipeline.answers.scripts import WORD
from rewardline._pipeline.answers.unit_names import EVERYDAY_SYMBOL, is_unit
from rewardline._pipeline.answers.words import (
    AND,
    BECAUSE,
    DENIAL,
    DENIED_AFTER,
    HEDGE,
    NUMBER_WORDS,
    PERCENT,
    QUALIFIER_AFTER,
    SCALES,
    UP_TO,
    is_prose,
)

_SCALE = "|".join(f"(?P<times{factor}>{names})" for factor, names in SCALES.items())
_SCALED = re.compile(rf"(?<=\d) (?:{_SCALE})")
_CHANGES_VALUE = re.compile(f"{PERCENT}|{_SCALE}|(?i:squared|cubed|factorial|halves|thirds|fourths|fifths)$")
# After a number, these change its value or its meaning.
_NOT_A_UNIT = re.compile(
    "plus|minus|over|squared|cubed|factorial|root|halves|half|thirds?|fourths?|fifths?|tenths?|"
    "than|least|most|above|below",
    re.I,
)
_ENDS_THE_UNIT = re.compile(
    rf"{AND}|{UP_TO}|{BECAUSE}|(?i:times|which|where|when|but|after|given|for|the|that|are|was|were|with|from)"
)
_UNIT_WORD = rf"([ap]\.m|[kMm]?Ω|μ[a-zA-Z]+|{WORD})"
_POWER = r"(?: ?\^\{?-?[1-4]\}?|[²³])?"
_LAST_WORD = re.compile(rf"(?<![\\a-zA-Z]){_UNIT_WORD}\.?{_POWER}$")
_NEXT_WORD = re.compile(rf"(?: ?/ ?| ){_UNIT_WORD}{_POWER}")
_JOINT = re.compile(r"(?:[ /]|\\cdot)*$")
_NUMBER_AT_END = re.compile(r"(?:^|= ?)[-+]?[\d.,/]*\d(?:e-?\d+|(?: ?\\cdot ?10)?\^\{-?\d+\})?$")
_VALUE_AT_END = re.compile(r"(?:[\d})%]|\\pi|\\circ)$")
_BASE = re.compile(r"(\d[\dA-F.]*)_\{?(\d+)\}?")
_SPELLED = {"m": "metres", "s": "seconds", "g": "grams", "h": "hours", "L": "litres"}
_LETTER_AS_TEXT = re.compile(rf"(\\(?:text|mathrm|mbox) ?\{{[ ~]?)([{''.join(_SPELLED)}])\b")
_LONGEST_UNIT = 6  # words


@dataclass(frozen=True)
class Quantity:
    value: str
    unit: str = ""  # all the words after the value, nouns included
    percent: bool = False


def split_unit(text: str) -> Quantity:
    """Takes normalized text."""
    if numeral := _BASE.fullmatch(text):
        return Quantity(numeral[1], f"base{numeral[2]}")
    text = _SCALED.sub(
        lambda scale: rf" \cdot {(scale.lastgroup or '').removeprefix('times')} ", text
    ).strip()
    spelled = re.sub(r"\\mu ?(?=[a-zA-Z])", "μ", re.sub(r"(?<=[kM]) (?=\\Omega)", "", text))
    spelled = re.sub(r"\\AA\b|\\mathring\{A\}", "Å", spelled.replace(r"\Omega", "Ω"))
    spelled = re.sub(r"/ ?\(([a-zA-Z]+) ?(?:\\cdot)? ?([a-zA-Z]+) ?\)$", r"/\1/\2", spelled)
    start = _unit_start(spelled)
    value, unit = (spelled[:start], spelled[start:].strip()) if start else (text, "")
    if value.endswith(r"^\circ"):
        return Quantity(value.removesuffix(r"^\circ").strip(), f"deg {unit}".strip())
    return Quantity(value.removesuffix(r"\%").strip(), unit, percent=value.endswith(r"\%"))


def unit_end(text: str, end: int, *, nouns: bool) -> int:
    """Where the unit stops that follows a value in a sentence. With `nouns`, it may start with any noun."""
    for _ in range(_LONGEST_UNIT // 2):
        if not (following := _NEXT_WORD.match(text, end)):
            break
        word = following[1]
        is_noun = nouns and (len(word) > 2 or not word.isascii()) and _can_follow_a_value(word)
        if word == "in" or _ENDS_THE_UNIT.fullmatch(word):
            break
        if not (is_noun or _CHANGES_VALUE.match(word) or (is_unit(word) and _can_follow_a_value(word))):
            break
        end, nouns = following.end(), True
    return end


def is_measure(word: str) -> bool:
    """Whether a second number after it continues the first, as in `2 hours 45 minutes`."""
    return is_unit(word) or bool(re.fullmatch(_SCALE, word))


def spell_out_unit(text: str) -> str:
    r"""Normalizing loses what tells the metres of `\frac12\text{ m}` from the variable of `\frac12 m`."""
    return _LETTER_AS_TEXT.sub(lambda unit: unit[1] + _SPELLED[unit[2]], text)


def drop_scale_named_in(prompt: str, answer: str) -> str:
    """`5 million` also reads as 5 when the question asks for millions."""
    scale = _SCALED.search(answer)
    if scale and re.search(rf"(?:\b(?:in|many) |多少|几|何|몇 ?){scale[0].strip()}", prompt, re.I):
        return f"{answer[: scale.start()]} {answer[scale.end() :].strip()}".strip()
    return answer


def _unit_start(text: str) -> int | None:
    value, start = text, None
    for _ in range(_LONGEST_UNIT):
        last = _LAST_WORD.search(value, max(len(value) - 40, 0))
        if last is None:
            break
        word, before = last[1], value[: last.start()]
        joint = _JOINT.search(before, max(len(before) - 12, 0))
        value = before[: joint.start()] if joint else before
        is_power = word in ("squared", "cubed") and is_unit(value.rpartition(" ")[2])
        if not (is_power or _can_follow_a_value(word)):
            break
        # A letter or two are variables, unless a space sets them off from a plain number.
        is_variable = len(word) <= 2 and not (is_prose(word) or EVERYDAY_SYMBOL.fullmatch(word))
        is_set_off = value.endswith(r"\circ") or (before.endswith(" ") and _NUMBER_AT_END.search(value))
        if (
            _VALUE_AT_END.search(value)
            and not before[len(value) :].strip()
            and (is_set_off or not is_variable)
        ):
            start = len(value)
    return start


def _can_follow_a_value(word: str) -> bool:
    if word.lower() in NUMBER_WORDS or _NOT_A_UNIT.fullmatch(word) or _CHANGES_VALUE.match(word):
        return False
    if HEDGE.search(word) or any(cue.match(word) for cue in (DENIAL, DENIED_AFTER, QUALIFIER_AFTER)):
        return False
    return is_unit(word) or is_prose(word)
