"""Plain numbers, read exactly and without SymPy, and the rule for rounded decimals."""

import re
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from rewardline._pipeline.answers.words import NUMBER_WORDS

# A reference is often a rounded form of the exact answer. A policy's rounding must be much finer to count.
REFERENCE_DIGITS = 3
ANSWER_DIGITS = 6

_DIGITS = r"(?:\d+(?:\.\d*)?|\.\d+)"
_DECIMAL = re.compile(rf"({_DIGITS})(?:[eE]([-+]?\d{{1,3}})|\\cdot10\^\{{([-+]?\d{{1,3}})\}})?")
_FRACTION = re.compile(rf"(\d+)?\\frac\{{(-?{_DIGITS})\}}\{{(-?{_DIGITS})\}}|({_DIGITS})/(-?{_DIGITS})")
_REPEATING = re.compile(r"(\d*)\.(\d*)\\(?:overline|bar)\{(\d+)\}")
_DECIMAL_COMMA = re.compile(r"(?<![\d.])(?<!\d,)(\d+|[1-9]\d{0,2}(?:\.\d{3})+),(\d+)(?![.,]?\d)")
_GROUPED = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:(?P<dots>(?:\.\d{3})+)|(?:,\d\d)+,\d{3})(?![.,]?\d)")


@dataclass(frozen=True)
class Number:
    value: Fraction
    last_place: Fraction | None = None  # 1/100 for 3.14; None unless written with decimals

    def scaled(self, factor: Fraction) -> "Number":
        return Number(self.value * factor, self.last_place and self.last_place * factor)

    def is_rounding_of(self, exact: Fraction, least_digits: int) -> bool:
        if self.last_place is None or abs(self.value) < self.last_place * 10 ** (least_digits - 1):
            return False
        return abs(self.value - exact) * 2 <= self.last_place


def read_number(text: str) -> Number | None:
    if text.lower() in NUMBER_WORDS:
        return Number(Fraction(NUMBER_WORDS[text.lower()]))
    if re.search(r"[\d.] [\d.]", text):
        return None
    text = text.replace(" ", "")
    number = _read_unsigned(text[1:] if text.startswith(("-", "+")) else text)
    if number and text.startswith("-"):
        return Number(-number.value, number.last_place)
    return number


def with_decimal_point(text: str, *, sure: bool) -> str:
    """Reads `2,5`, `1.234,5` and `1,00,000`. `1,500` and `1.500` swap only if the language is `sure`."""
    if re.search(r"[(\[]|\\\{", text) and ";" not in text:
        return text  # between brackets a comma separates

    def ungroup(number: re.Match[str]) -> str:
        return number[0] if len(number["dots"] or "") == 4 and not sure else re.sub("[.,]", "", number[0])

    def point(number: re.Match[str]) -> str:
        is_grouped = not sure and re.fullmatch(r"[1-9]\d{0,2},\d{3}", number[0])
        return number[0] if is_grouped else f"{number[1].replace('.', '')}.{number[2]}"

    return _DECIMAL_COMMA.sub(point, _GROUPED.sub(ungroup, text))


def same_number(reference: Number, answer: Number) -> bool:
    if reference.value == answer.value:
        return True
    if reference.last_place and not answer.last_place:
        return answer.value.denominator > 1 and reference.is_rounding_of(answer.value, REFERENCE_DIGITS)
    if reference.last_place and answer.last_place and answer.last_place < reference.last_place:
        return reference.is_rounding_of(answer.value, ANSWER_DIGITS)
    # A value whose decimals end, such as 1234.565, has no need to be rounded.
    never_ends = 10**60 % reference.value.denominator != 0
    return not reference.last_place and never_ends and answer.is_rounding_of(reference.value, ANSWER_DIGITS)


def _read_unsigned(text: str) -> Number | None:
    if decimal := _DECIMAL.fullmatch(text):
        places = len(decimal[1].partition(".")[2])
        number = Number(_exact(decimal[1]), Fraction(1, 10**places) if places else None)
        return number.scaled(Fraction(10) ** int(decimal[2] or decimal[3] or 0))
    if fraction := _FRACTION.fullmatch(text):
        top, bottom = _exact(fraction[2] or fraction[4]), _exact(fraction[3] or fraction[5])
        return Number(_exact(fraction[1] or "0") + top / bottom) if bottom else None
    if repeating := _REPEATING.fullmatch(text):
        whole, fixed, period = repeating.groups()
        tail = _exact(period) / (10 ** len(period) - 1) / 10 ** len(fixed)
        return Number(_exact(f"0{whole}.{fixed}") + tail)
    return None


def _exact(digits: str) -> Fraction:
    return Fraction(Decimal(digits))
