"""Finds the value that one sentence gives as its answer."""

import re
from dataclasses import dataclass

from workers.rules.math.notation import strip_markup
from workers.rules.math.units import is_unit
from workers.rules.math.words import DENIAL, HEDGE, NUMBER_WORDS, QUALIFIER, SCALES, VERDICT, is_prose

_TOKEN = re.compile(r"\\[a-zA-Z]+|[{}]|[a-zA-Z]+(?:['\u2019][a-z]+)?")
_ONE_LETTER_WORD = re.compile(r"(?<!\d)[IaA] (?!(?:is|and|or|because|since|as)\b)[a-z]{2}")
_LETTER = re.compile(r"\([A-Ja-j]\)|[A-J][).]?(?:, ?[A-J])*")
_LIST_LINK = re.compile(r"[ ,]*(?:[a-z]+[ ,]+)?(?:and|to|plus|minus|times|over)\s*", re.I)
_REASON = re.compile(r"\b(?:because|since|which|where|when|as|but|after|given|for|if)\b", re.I)
_FRACTION_IN_WORDS = re.compile(r" and (?:a|one|two|three)[ -](?:half|third|quarter|fourth)")
_BOLD = re.compile(r"(?<![\w)])\*\*([^*]+)\*\*")
_CHANGES_VALUE = re.compile(f"percent|squared|cubed|factorial|{'|'.join(SCALES)}", re.I)


@dataclass(frozen=True)
class _Span:
    start: int
    end: int


def opens_with_value(statement: str) -> bool:
    text = strip_markup(statement).strip()
    text = re.sub(
        r"^(?:option|choice|about|approximately|actually|exactly|equal to|negative|minus|therefore|thus) ",
        "",
        text,
        flags=re.I,
    )
    values = _values(text, lone_letters=True)
    in_words = VERDICT.match(text) or text.rstrip(".").lower() in NUMBER_WORDS
    return bool(in_words or (values and values[0].start == 0))


def has_prose(text: str) -> bool:
    return bool(_prose_words(strip_markup(text)))


def stated_value(statement: str, *, marked: bool) -> str | None:
    """After a marker the answer comes first; in an unmarked conclusion it comes last.

    Alternatives come back together, as a list, so that they equal no single reference.
    """
    text = strip_markup(statement).strip()
    if not _prose_words(text):
        return text.rstrip(". ") or None
    if marked and (verdict := VERDICT.match(text)) and not HEDGE.search(text):
        return verdict[0]
    leads = marked and opens_with_value(text)
    values = _values(text, lone_letters=leads)
    if not values:
        return text.rstrip(". ")
    if len(values) > 1 and (HEDGE.search(text, 0, values[-1].start)):
        return " or ".join(text[value.start : value.end] for value in values)
    if HEDGE.match(text[values[-1].end :].lstrip(" ,(")):
        return text
    reason = _REASON.search(text, values[0].end)
    if reason and (marked or reason[0] in ("because", "since")):
        values = [value for value in values if value.start < reason.start()]
    bold = [strip_markup(match[1]).strip() for match in _BOLD.finditer(statement)]
    emphasized = [value for value in values if any(text.startswith(run, value.start) for run in bold)]
    results = [value for value in values if "=" in text[value.start : value.end]]
    if len(emphasized) == 1:
        chosen = emphasized[0]
    elif leads and (not results or _LETTER.match(text)):
        chosen = values[0]
    else:
        chosen = (results or values)[-1]
    before, after = text[: chosen.start], text[chosen.end :]
    if _is_denied(before, after):
        return None
    if QUALIFIER.search(before) or _FRACTION_IN_WORDS.match(after):
        return text
    sign = "-" if before.endswith(("negative ", "minus ")) else ""
    return sign + text[chosen.start : chosen.end].lstrip("= ")


def _is_denied(before: str, after: str) -> bool:
    """`It is not 5` denies its value; `the number who do not play is 5` does not."""
    clause = re.split(r"[,;:]| so | (?:is|are) (?!not)", before)[-1]
    return bool(DENIAL.search(clause) or re.match(r" is (?:not|wrong|incorrect)", after))


def _prose_words(text: str) -> list[_Span]:
    words, depth = [], 0
    for token in _TOKEN.finditer(text):
        word = token[0]
        if word in ("{", "}"):
            depth = max(depth + (1 if word == "{" else -1), 0)
        elif (
            depth == 0 and word[0] != "\\" and (is_prose(word) or _ONE_LETTER_WORD.match(text, token.start()))
        ):
            words.append(_Span(*token.span()))
    return words


def _values(text: str, *, lone_letters: bool) -> list[_Span]:
    """The stretches of maths between words, each with its unit; `2 and 5` is one stretch."""
    values: list[_Span] = []
    position = 0
    for word in [*_prose_words(text), _Span(len(text), len(text))]:
        gap = text[position : word.start]
        content = gap.lstrip(" \n,;:").rstrip(" \n,;:.(")
        start = position + len(gap) - len(gap.lstrip(" \n,;:"))
        remark = content.rfind(" (")
        if remark > 0 and ")" not in content[remark:] and not HEDGE.match(text, word.start):
            content = content[:remark]  # as in `42 (6 rows of 7)`
        position = word.end
        if not _is_value(content, lone_letters=lone_letters and not values):
            continue
        end = start + len(content)
        following = text[word.start : word.end]
        names_unit = following != "in" and (is_unit(following) or _CHANGES_VALUE.fullmatch(following))
        if names_unit and not text[end : word.start].strip():
            end = word.end
        if values and _LIST_LINK.fullmatch(text, values[-1].end, start):
            start = values.pop().start
        values.append(_Span(start, end))
    return values


def _is_value(text: str, *, lone_letters: bool) -> bool:
    if text.startswith("^"):  # the exponent of a unit
        return False
    if re.search(r"[\d\\=π∞¼-¾⅐-⅞]|\bpi\b|\w ?[-+/] ?\w", text) or _LETTER.fullmatch(text):
        return True
    return lone_letters and re.search("[a-zA-Z]", text) is not None
