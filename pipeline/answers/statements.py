"""Finds the value that one sentence gives as its answer."""

import re
from dataclasses import dataclass

from rewardline._pipeline.answers.notation import strip_markup
from rewardline._pipeline.answers.scripts import ALPHABETS, UNSPACED, WORD
from rewardline._pipeline.answers.units import is_measure, unit_end
from rewardline._pipeline.answers.words import (
    AND,
    BECAUSE,
    DENIAL,
    DENIED_AFTER,
    DENIED_BEFORE,
    HEDGE,
    MINUS,
    NUMBER_WORDS,
    QUALIFIER_AFTER,
    QUALIFIER_BEFORE,
    UP_TO,
    VERDICT,
    is_prose,
)

_TOKEN = re.compile(rf"\\[a-zA-Z]+|[{{}}]|(?:{WORD})(?:['\u2019][{ALPHABETS}]+)?")
# No variable stands between a word and a number, as the `a` does in `elle a 18`.
_SHORT_WORD = re.compile(
    r"(?<!\d)[IaA] (?!(?:is|and|or|because|since|as)\b)[a-z]{2}"
    r"|(?<=[^\W\d] )(?!l[ng]|pi|x)[a-z]{1,2} (?:\\\$)?\d"
)
_LETTER = re.compile(r"\([A-Ja-j]\)|\(?[A-J][).]?(?:, *[A-J])*")
_LIST_LINK = re.compile(rf"[ ,]*(?:(?:{WORD})[ ,]+)?(?:{AND}|{UP_TO}|(?i:plus|minus|times|over))\s*")
_REASON = re.compile(rf"(?P<cause>{BECAUSE})|\b(?i:which|where|when|as|but|after|given|for|if)\b")
_BOLD = re.compile(r"(?<![\w)])\*\*([^*]+)\*\*", re.ASCII)
_PRECISION = re.compile(r"\bto \d+ (?:decimal places?|significant \w+|[ds]\.?[pf]\b)|保留 \d+ 位小数")
_CLOSING_REMARK = re.compile(r" \([^()]{1,200}\)$")
_NUMBER = re.compile(r"(?:^|[=≈] ?)[-\u2212]?(?:\\\$|€)?\d[\d,./]*(?: ?\\?%|°[CF]?| [a-zA-Z/]{1,5})?$")
# Nobody answers with the factorial of a price, of a decimal or of more than 20.
_EXCLAIMED = re.compile(
    r"((?:^|[ *])(?:\$[\d,.]+|\d+[.,]\d+|2[1-9]|[3-9]\d|\d{3,})|[^\W\d]{2}|[*$% ])!{1,3}(\**)$"
)


@dataclass(frozen=True)
class _Span:
    start: int
    end: int


def opens_with_value(statement: str) -> bool:
    text = strip_markup(statement).strip()
    text = re.sub(
        r"^(?:option|choice|about|approximately|actually|exactly|equal to|negative|minus|"
        r"therefore|thus|约为?|选项) ",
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
    text = strip_markup(_EXCLAIMED.sub(r"\1\2", statement))
    text = _PRECISION.sub("", text).strip().rstrip(". ")
    if not _prose_words(text):
        return text or None
    if marked and (verdict := VERDICT.match(text)) and not HEDGE.search(text):
        return verdict[0]
    leads = marked and opens_with_value(text)
    values = _values(text, lone_letters=leads)
    if not values:
        return text
    if len(values) > 1 and (hedge := HEDGE.search(text)) and hedge.start() < values[-1].start:
        return " or ".join(text[value.start : value.end] for value in values)
    if HEDGE.match(text[values[-1].end :].lstrip(" ,(")):
        return text
    reason = _REASON.search(text, values[0].end)
    if reason and (marked or reason["cause"]):
        values = [value for value in values if value.start < reason.start()]
    if (remark := _CLOSING_REMARK.search(text)) and has_prose(remark[0]):
        values = [value for value in values if value.start < remark.start()] or values
    bold = [strip_markup(match[1]).strip(" \\$") for match in _BOLD.finditer(statement)]
    emphasized = [value for value in values if text[value.start :].lstrip("\\$").startswith(tuple(bold))]
    results = [value for value in values if "=" in text[value.start : value.end]]
    if len(emphasized) == 1:
        chosen = emphasized[0]
    elif leads and (not results or _LETTER.match(text)):
        chosen = values[0]
        if re.match(
            rf"[\d.]+ [{UNSPACED}]", text
        ):  # these languages put "in 3 days" first, and the result last
            clause = re.split(r", | \(", text)[0]
            chosen = [value for value in values if value.start < len(clause)][-1]
    else:
        chosen = (results or values)[-1]
    before, after = text[: chosen.start], text[chosen.end :]
    if _is_denied(before, after):
        return None
    if QUALIFIER_BEFORE.search(before) or QUALIFIER_AFTER.match(after.lstrip()):
        return text
    sign = "-" if re.search(f"{MINUS} $", before) else ""
    return sign + text[chosen.start : chosen.end].lstrip("= ")


def _is_denied(before: str, after: str) -> bool:
    """`It is not 5` denies its value; `the number who do not play is 5` does not."""
    clause = re.split(r"[,;:]| so | (?:is|are) (?!not)", before)[-1]
    return bool(DENIAL.search(clause) or DENIED_BEFORE.search(before) or DENIED_AFTER.match(after.lstrip()))


def _prose_words(text: str) -> list[_Span]:
    words, depth = [], 0
    for token in _TOKEN.finditer(text):
        word = token[0]
        if word in ("{", "}"):
            depth = max(depth + (1 if word == "{" else -1), 0)
        elif depth == 0 and word[0] != "\\" and (is_prose(word) or _SHORT_WORD.match(text, token.start())):
            words.append(_Span(*token.span()))
    return words


def _values(text: str, *, lone_letters: bool) -> list[_Span]:
    """The stretches of maths between words, each with its unit; `2 and 5` is one stretch."""
    values: list[_Span] = []
    position = 0
    for word in [*_prose_words(text), _Span(len(text), len(text))]:
        position = max(position, values[-1].end if values else 0)
        gap = text[position : word.start]
        content = gap.lstrip(" \n,;:").rstrip(" \n,;:.(")
        start = position + len(gap) - len(gap.lstrip(" \n,;:"))
        remark = content.rfind(" (")
        if remark > 0 and ")" not in content[remark:] and not HEDGE.match(text, word.start):
            content = content[:remark]  # as in `42 (6 rows of 7)`
        position = word.end
        if not _is_value(content, lone_letters=lone_letters and not values):
            continue
        end = unit_end(text, start + len(content), nouns=bool(_NUMBER.search(content[-40:])))
        if values and _continues(text, values[-1], start):
            start = values.pop().start
        values.append(_Span(start, end))
    return values


def _continues(text: str, value: _Span, start: int) -> bool:
    if text[value.end : start] == " " and text[start].isdigit():
        return is_measure(text[value.start : value.end].rpartition(" ")[2])
    return _LIST_LINK.fullmatch(text, value.end, start) is not None


def _is_value(text: str, *, lone_letters: bool) -> bool:
    if text.startswith("^"):  # the exponent of a unit
        return False
    if re.search(r"\\[^$]|[\d=π∞¼-¾⅐-⅞]|\bpi\b|\w ?[-+/] ?\w", text) or _LETTER.fullmatch(text):
        return True
    return lone_letters and re.search("[a-zA-Z]", text) is not None
