"""What a judge quotes from the judged text, which is never its verdict."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple, TypeVar

from rewardline._workers.judge.parsing.json_values import json_values
from rewardline._workers.judge.parsing.text import Unreadable, plain_text
from rewardline._workers.judge.parsing.words import FINAL, IS, RATING_LABELS, SAYS, VERDICT_LABELS

Verdict = TypeVar("Verdict")

# Bounds on each look ahead and back keep the work linear in the length of the reply.
_LONGEST_QUOTE, _CONTEXT = 2000, 160
_JSON = "\ufffc"
_PAIRS = ["\u201c\u201d", "\u201e\u201c", "\u201e\u201d", "\xab\xbb", "\xbb\xab", "\u2039\u203a"]
_PAIRS += ["\u300c\u300d", "\u300e\u300f", "\uff02\uff02", "\u2018\u2019"]
_SET_APART = re.compile(
    "|".join(
        [
            r"(?P<fence>^[ \t]*+(?:```|~~~)[^\n`]*+\n(?:(?!```|~~~)(?s:.))*+(?:(?:```|~~~)(?!\w)|\Z))",
            r"(?P<blockquote>(?:^[ \t]*+>.*+\n?)++)",
            # An inch sign or an apostrophe opens nothing.
            rf'(?<![A-Za-z0-9])"(?!\s*+["\]}}])[^"]{{1,{_LONGEST_QUOTE}}}+(?<! )"(?![A-Za-z0-9])',
            r"(?<!\w)'(?:[^'\n]|(?<=\w)'(?=\w)){1,200}+'(?!\w)",
            r"`[^`\n]{1,200}+`",
            *(f"{a}[^{a}{b}]{{1,{_LONGEST_QUOTE}}}+{b}" for a, b in map(tuple, _PAIRS)),
            rf"(?P<json>{_JSON}++)",
        ]
    ),
    re.MULTILINE,
)
_LABEL = f"(?:score|rating|grade|verdict|decision|judge?ment|choice|{RATING_LABELS}|{VERDICT_LABELS})"
_ATTRIBUTES = re.compile(rf"{SAYS}(?:(?! and | but | so )[^,;]){{0,30}}$")
_PRESENTS = re.compile(r"\bmy\b|\b(?:here|below)(?: is|'s| are)\b")
_CLAIMS = re.compile(
    rf"\bmy\b|\b(?:i|we)(?:'d|'ll| would| will)? (?:give|rate|score|award|say|choose|answer|use|follow)\b"
    rf"|{FINAL} ?{_LABEL}"
)
_AWAITS_A_VALUE = re.compile(rf"(?:[:=\[({{>\u2014-]|{IS}|{_LABEL}|\bso|\bbe|\bas)$")
_ENDS_WITH_LABEL = re.compile(rf"{_LABEL}\W*$")
_ONE_VALUE = re.compile(r"[^:\uff1a\n]{1,42}")
_DECLARES = re.compile(rf"^[#\- ]*+(?:(?:{FINAL} ?)?{_LABEL} ?:|\[\[|\{{)", re.MULTILINE)
_SENTENCE_END = re.compile(r"[.!?](?: |$)|\n")


class Span(NamedTuple):
    start: int
    end: int
    quoted: bool
    """If not, it stands on lines of its own, and nothing says whose words it holds."""


def read_own_words(text: str, read: Callable[[str], Verdict]) -> Verdict:
    """A block that may be a quotation can give the verdict, but cannot overrule one that is declared."""
    found = list(spans(text))
    verdict = read(_without(text, [span for span in found if span.quoted]))
    if not all(span.quoted for span in found) and _DECLARES.search(plain_text(rest := _without(text, found))):
        outside = verdict
        with suppress(Unreadable):
            outside = read(rest)
        if outside != verdict:
            raise Unreadable("ambiguous: a block that may be a quotation gives another verdict")
    return verdict


def set_apart(text: str) -> Iterator[re.Match[str]]:
    """Text in quotation marks, a blockquote or a code fence."""
    return _SET_APART.finditer(text)


def spans(text: str) -> Iterator[Span]:
    # The quotation marks of JSON quote nothing, but JSON as a whole may be quoted.
    pieces, copied = [], 0
    for value in json_values(text):
        if value.has_fields:
            pieces += [text[copied : value.start], _JSON * (value.end - value.start)]
            copied = value.end
    text = "".join([*pieces, text[copied:]])
    for found in set_apart(text):
        if (quoted := _is_quoted(text, found)) is not None:
            yield Span(found.start(), found.start() + len(found[0].rstrip()), quoted)


def _is_quoted(text: str, found: re.Match[str]) -> bool | None:
    """By the words that lead up to it. None if it is surely the judge's own."""
    before = text[max(0, found.start() - _CONTEXT) : found.start()].replace(_JSON, "")
    after = text[found.end() : found.end() + _CONTEXT].partition("\n")[0]
    lead = _SENTENCE_END.split(plain_text(before))[-1]
    starts_line = not plain_text(before.rpartition("\n")[2]).strip("#- ")
    if starts_line and not lead.endswith(":"):
        lead = ""
    if _ATTRIBUTES.search(lead, max(0, len(lead) - 45)) and not _PRESENTS.search(lead):
        return True
    if found["json"] or (not found.lastgroup and after.startswith(":")):
        return None
    if found["blockquote"] and lead.endswith(":"):
        return not (_CLAIMS.search(lead) or _ENDS_WITH_LABEL.search(lead))
    if found.lastgroup or (starts_line and not re.search(r"\w", after)):
        return False
    if _CLAIMS.search(lead):
        return None
    stands_as_a_value = _AWAITS_A_VALUE.search(lead[-20:]) or not (lead or re.match(r" ?\w", after))
    return None if stands_as_a_value and _ONE_VALUE.fullmatch(found[0]) else True


def _without(text: str, removed: list[Span]) -> str:
    starts, ends = [0, *(span.end for span in removed)], [*(span.start for span in removed), len(text)]
    return "(...)".join(text[start:end] for start, end in zip(starts, ends, strict=True))
