"""Separates an answer's value from the unit or the noun that follows it."""

import re
from dataclasses import dataclass

from workers.rules.math.words import DENIAL, HEDGE, NUMBER_WORDS, SCALES, is_prose

_SPELLINGS = {
    "mm": "millimet(?:er|re)s?",
    "cm": "centimet(?:er|re)s?",
    "dm": "decimet(?:er|re)s?",
    "m": "met(?:er|re)s?",
    "km": "kilomet(?:er|re)s?",
    "in": "inch(?:es)?",
    "ft": "foot|feet",
    "yd": "yards?",
    "mi": "miles?",
    "mg": "milligrams?",
    "g": "grams?",
    "kg": "kilograms?",
    "lb": "lbs|pounds?",
    "oz": "ounces?",
    "ml": "millilit(?:er|re)s?",
    "l": "lit(?:er|re)s?",
    "s": "secs?|seconds?",
    "min": "mins|minutes?",
    "h": "hrs?|hours?",
    "day": "days",
    "week": "weeks",
    "month": "months",
    "year": "years",
    "dollar": "dollars|usd",
    "cent": "cents",
    "deg": "degrees?",
    "rad": "radians?",
    "am": r"a\.m",
    "pm": r"p\.m",
}
_KNOWN = re.compile("|".join(f"(?P<{unit}>{unit}|{names})" for unit, names in _SPELLINGS.items()), re.I)
_OTHER_SYMBOLS = re.compile("sq|cu|cc|mph|kph|kmh|Hz|kJ|kW|kWh|Pa|kPa|USD|EUR|[NJWVK]")
# After a number, these change its value or its meaning.
_NOT_A_UNIT = re.compile(
    "plus|minus|over|squared|cubed|factorial|root|halves|half|thirds?|fourths?|fifths?|tenths?|"
    "than|least|most|above|below|(?:mill|bill|trill)ions?|hundreds?|thousands?",
    re.I,
)
_LAST_WORD = re.compile(r"(?<![\\a-zA-Z])([ap]\.m|[a-zA-Z]+)\.?( ?\^\{-?[123]\})?$")
_NUMBER_AT_END = re.compile(r"(?:^|= ?)[-+]?[\d.,/]*\d$")
_VALUE_AT_END = re.compile(r"(?:[\d})%]|\\pi|\\circ(?: [CF])?)$")
_DEGREES = re.compile(r" ?\^\\circ(?: ?[CF])?$")
_BASE = re.compile(r"(\d[\dA-F.]*)_\{?(\d+)\}?")
_SCALE = re.compile(rf"(?<=\d) ({'|'.join(SCALES)})\b", re.I)
_LONGEST_UNIT = 6  # words


@dataclass(frozen=True)
class Quantity:
    value: str
    unit: str = ""  # empty when there is none, or none that we can name
    percent: bool = False


def is_unit(word: str) -> bool:
    return bool(_KNOWN.fullmatch(word) or _OTHER_SYMBOLS.fullmatch(word))


def split_unit(text: str) -> Quantity:
    """Takes normalized text."""
    if numeral := _BASE.fullmatch(text):
        return Quantity(numeral[1], f"base {numeral[2]}")
    text = _SCALE.sub(lambda scale: rf" \cdot {SCALES[scale[1].lower()]}", text)
    quantity = _split_words(text)
    if degrees := _DEGREES.search(quantity.value):
        return Quantity(quantity.value[: degrees.start()], "deg")
    if quantity.value.endswith(r"\%"):
        return Quantity(quantity.value.removesuffix(r"\%").strip(), percent=True)
    return quantity


def drop_scale_named_in(prompt: str, answer: str) -> str:
    """`5 million` also reads as 5 when the question asks for millions."""
    scale = _SCALE.search(answer)
    if scale and re.search(rf"\b(?:in|many) {scale[1]}", prompt, re.I):
        return answer[: scale.start()] + answer[scale.end() :]
    return answer


def _split_words(text: str) -> Quantity:
    value, unit = text, ""
    best = Quantity(text)
    for _ in range(_LONGEST_UNIT):
        last = _LAST_WORD.search(value, max(len(value) - 40, 0))
        if last is None or not _can_follow_a_value(last[1]):
            break
        word, before = last[1], value[: last.start()]
        value = before.rstrip(" /")
        if known := _KNOWN.fullmatch(word):
            unit = known.lastgroup or ""
        # A lone letter is a variable, unless a space sets it off from a plain number.
        is_variable = len(word) == 1 and not (before.endswith(" ") and _NUMBER_AT_END.search(value))
        if _VALUE_AT_END.search(value) and not is_variable and not before.endswith("/"):
            best = Quantity(value, unit)
    return best


def _can_follow_a_value(word: str) -> bool:
    if word.lower() in NUMBER_WORDS or any(rule.fullmatch(word) for rule in (HEDGE, DENIAL, _NOT_A_UNIT)):
        return False
    return is_unit(word) or is_prose(word)
