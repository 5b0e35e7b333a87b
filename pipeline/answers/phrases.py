"""Finds the answers that words announce: `Answer:`, `the answer is`, `####` and their like."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from rewardline._pipeline.answers.enclosures import LONGEST_ANSWER
from rewardline._pipeline.answers.notation import strip_markup
from rewardline._pipeline.answers.sentences import Found, sentence_end, unbullet
from rewardline._pipeline.answers.statements import has_prose, opens_with_value, stated_value
from rewardline._pipeline.answers.words import ANSWER, ANSWER_WORDS, CALCULATION, CORRECT, FINAL, IF, IS

# Every look at the text is bounded by these, which keeps degenerate output cheap.
MOST_MARKS = 64
NEARBY = 120

_ANSWER = rf"{ANSWER}(?: to (?:the|this|your) \w{{1,12}}| {CORRECT}| {FINAL})?"
_PHRASE = re.compile(
    r"(?P<hashes>(?<!#)####(?!#))"
    r"|(?P<initial>^[ *]{0,4}A[ *]{0,3}:)"
    rf"|(?P<label>{FINAL} ?{_ANSWER}[ *_}}]{{0,4}}(?:{IS}[ *]{{0,3}}:?|[:=]|(?<= )- |$)"
    rf"|{_ANSWER}[ *_}}]{{0,4}}[:=]|\[{ANSWER}\]|^[ #*]{{0,8}}{_ANSWER}[ *]{{0,4}}$|[故应]选)"
    rf"|(?P<aside>(?:{_ANSWER}|(?i:\bcorrect (?:option|choice))) ?(?:{IS}[ *]{{0,3}}[:,]?|— ))",
    re.M,
)
# Every phrase holds one of these words, or a match of this pattern.
_KEY_WORDS = [word for word in ANSWER_WORDS.split("|") if word.isascii()] + ["correct"]
_KEY_SIGN = re.compile(r"####|A[ *]{0,3}:|[^\W\0-\x7f]")
_LEADS_IN = re.compile(r"[^\d(]*[Tt]he (?:correct )?$")
_SUPPOSED = re.compile(rf"{IF}[^.\n]*$")


@dataclass(frozen=True)
class Mark:
    kind: str
    start: int
    end: int
    found: Found | None  # None: the marker is there, and its answer is cut off or denied
    may_be_remark: bool = False  # as `the answer is exact` is, after an answer


def phrases(text: str) -> Iterator[Mark]:
    for phrase in list(_PHRASE.finditer(text, _earliest_start(text)))[-MOST_MARKS:]:
        kind = phrase.lastgroup or ""
        window = text[phrase.end() : phrase.end() + LONGEST_ANSWER]
        lead = re.match(r"(?: ?[*_}]+(?=\s|$))?[\s:]*", window)
        rest = window[lead.end() if lead else 0 :]
        length = _statement_length(rest)
        if length == LONGEST_ANSWER - len(window) + len(rest):
            yield Mark(kind, *phrase.span(), None)
            continue
        statement, after = rest[:length].strip(), rest[length:]
        end = phrase.end() + len(window) - len(after)
        if (
            (inner := _PHRASE.search(statement))
            and inner["aside"]
            and _LEADS_IN.match(statement, 0, inner.start())
        ):
            continue  # as in `the answer is: \text{The answer is (B)}`
        if statement.count("}") > statement.count("{"):  # the phrase was inside \text{}
            statement = "".join(statement.rsplit("}", 1))
        if not strip_markup(rest).strip():
            if kind != "hashes" and not text.endswith(("is the ", "is my "), 0, phrase.start()):
                yield Mark(kind, phrase.start(), end, None)
        elif _gives_an_answer(phrase, statement, after):
            statement = unbullet(statement)
            value = stated_value(statement, marked=True)
            is_remark = ":" not in phrase[0] and kind != "hashes" and _is_description(statement, value)
            if re.fullmatch(r"\W*[A-J]", statement) and after.startswith(". "):
                statement += after[: 2 + sentence_end(after[2:])]  # the option's text, in `B. Hydrogen`
            yield Mark(kind, phrase.start(), end, Found(value, statement) if value else None, is_remark)


def _earliest_start(text: str) -> int:
    """The pattern is slow, and the working before an answer seldom needs it."""
    lowered = text.encode("ascii", "replace").decode().lower()  # of the same length
    first = min((at for word in _KEY_WORDS if (at := lowered.find(word)) >= 0), default=len(text))
    sign = _KEY_SIGN.search(text, 0, first + NEARBY)
    return max(0, min(first, sign.start() if sign else first) - NEARBY)


def _is_description(statement: str, value: str | None) -> bool:
    """Plain words in lower case. An answer in words would be a name, or be set off in bold or as maths."""
    is_plain = statement[:1].isalpha() and not statement[:1].isupper() and not opens_with_value(statement)
    return (
        is_plain and value is not None and has_prose(value) and value in statement and not value[0].isdigit()
    )


def _gives_an_answer(phrase: re.Match[str], statement: str, after: str) -> bool:
    """Tells an answer from a heading, a list of options, or a remark about the answer."""
    kind = phrase.lastgroup
    before = phrase.string[max(phrase.start() - NEARBY, 0) : phrase.start()]
    is_last = not after.strip(" .!*\n")
    if kind == "hashes":
        numbered_heading = re.fullmatch(r"\**\d+", statement) and re.match(r"\. +[\w*]", after)
        return not numbered_heading and (opens_with_value(statement) or (is_last and " " not in statement))
    if kind == "initial":
        return is_last or (opens_with_value(statement) and not re.match(r"\W*B\W{0,3}:", after))
    if kind == "aside":
        is_remark = re.search(
            r"correct|right|verified|confirmed|valid|consistent|reasonable|unique|正确|合理", statement
        )
        one_word = is_last and len(statement.split()) <= 2 and not is_remark
        return not _SUPPOSED.search(before) and (opens_with_value(statement) or one_word)
    if re.search(r"\b(?:check|verify|confirm|test)\w* (?:the|our|this|my) $|验证$|检[查验]$", before, re.I):
        return False
    # `Answer:` may head the whole working, which then ends in the answer.
    is_first_step = not before.strip() and CALCULATION.search(statement) and CALCULATION.search(after)
    is_answer = (opens_with_value(statement) and not is_first_step) or not re.search(r"\d", after)
    return is_answer or re.search(FINAL, phrase[0]) is not None


def _statement_length(text: str) -> int:
    """One sentence, and the lines of bare values under it, which list further answers."""
    end = sentence_end(text)
    if text[:end].rstrip(" *").endswith(":"):
        end = len(text) - len(text[end:].lstrip())
        end += sentence_end(text[end:])
    while line := re.match(r"\n([^\n]+)", text[end:]):
        is_bare = re.search(r"\d|^\W*[A-J]\W*$", line[1]) and not has_prose(line[1])
        if not is_bare or re.search(r"[:<#]|\d ?=", line[1]):
            break
        end += line.end()
    return end
