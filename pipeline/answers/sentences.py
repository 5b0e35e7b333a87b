"""Splits text into sentences, and reads the conclusion of one that has no marker."""

import re
from dataclasses import dataclass
from itertools import pairwise

from rewardline._pipeline.answers.enclosures import LONGEST_ANSWER
from rewardline._pipeline.answers.notation import strip_markup
from rewardline._pipeline.answers.statements import has_prose, stated_value
from rewardline._pipeline.answers.words import ANSWER, COURTESY, HEDGE, IF, WITHDRAWAL

_SENTENCE_TOKEN = re.compile(
    r"(?P<block>\$\$.*?\$\$|\\\[.*?\\\]|\\begin\{(?P<name>\w+)\}.*?\\end\{(?P=name)\})"
    r"|(?<![ap]\.m)(?<!\bsq)[.?](?=[*$]{0,2}(?:\s|[A-Z][a-z]))|(?:(?<=[^\W\d]{2})|(?<=[*$% ]))!(?=\s|$)|\n",
    re.S,
)
_BULLET = re.compile(r"^[ \t]*(?:[-*•]|\d[.)]) +(?=\S)", re.M)
_SUPPOSED_ANSWER = re.compile(rf"{IF}.*{ANSWER}")
_OPTION_LINE = re.compile(r"^[ *]{0,4}\(?[A-J][.)][ *]{1,4}\S.*", re.M)


@dataclass(frozen=True)
class Found:
    value: str
    statement: str  # the value with the words around it, for references that are words
    offered: tuple[str, ...] = ()  # the several values that `value` lists, if it does


def conclusion(text: str, *, marked: bool = False) -> Found | None:
    """The text if it is only an answer, or else what its closing sentence states."""
    whole = len(text) <= LONGEST_ANSWER
    text = unbullet(text[-LONGEST_ANSWER:])
    is_working = "\n" in text and "=" in text and "\\begin" not in text
    if whole and not is_working and not has_prose(text):
        value = stated_value(text, marked=marked)
        return Found(value, strip_markup(text)) if value else None
    options = list(_OPTION_LINE.finditer(text))
    opens_with_it = len(options) == 1 and options[0].start() == 0 and whole and "=" not in text
    if options and (opens_with_it or options[-1].end() == len(text)):
        # Going through the options chooses none of them.
        if len(options) > 1 and not text[: options[-1].start()].rstrip(" *\n").endswith(":"):
            return None
        value = stated_value(options[-1][0], marked=True)
        return Found(value, options[-1][0]) if value else None
    sentences = _sentences(text)[0 if whole else 1 :]
    plain = 1  # more plain sentences than this, and the text has moved on from its last number
    while len(sentences) > 1:
        if not _is_courtesy(sentences[-1]):
            if not (plain and _is_aside(sentences[-1])):
                break
            plain -= 1
        sentences.pop()
    if not sentences or sentences[-1].endswith("?"):
        return None
    statement = sentences.pop()
    while sentences and _continues_guess(sentences[-1], statement):
        statement = f"{sentences.pop().rstrip('.')} or {statement}"
    alone = whole and not sentences
    value = stated_value(statement, marked=marked and alone)
    if value is None or (not alone and value == strip_markup(statement).rstrip(".! ") and has_prose(value)):
        return None
    return Found(value, statement)


def sentence_end(text: str) -> int:
    for token in _SENTENCE_TOKEN.finditer(text):
        if not token["block"]:
            return token.start()
    return len(text)


def unbullet(text: str) -> str:
    return _BULLET.sub("", text) if len(_BULLET.findall(text)) > 1 else text


def _is_courtesy(sentence: str) -> bool:
    is_to_reader = sentence.endswith(("!", "?")) and _is_aside(sentence) and not HEDGE.search(sentence)
    return is_to_reader or ("=" not in sentence and COURTESY.search(sentence) is not None)


def _is_aside(sentence: str) -> bool:
    """A finished sentence without maths."""
    has_maths = re.search(r"[\d\\]|\b[B-H]\b|\bA\b(?! [a-z])", sentence)
    return sentence.endswith((".", "!", "?")) and not has_maths and not WITHDRAWAL.match(sentence)


def _continues_guess(earlier: str, later: str) -> bool:
    if not has_prose(earlier) and "=" not in earlier and re.search(r"\w", earlier):
        return True
    if _SUPPOSED_ANSWER.match(earlier) and _SUPPOSED_ANSWER.match(later):
        return True
    return bool(HEDGE.search(later) and (HEDGE.search(earlier) or HEDGE.match(later)))


def _sentences(text: str) -> list[str]:
    ends = [token.end() for token in _SENTENCE_TOKEN.finditer(text) if not token["block"]]
    pieces = (text[start:end].strip() for start, end in pairwise([0, *ends, len(text)]))
    return [piece for piece in pieces if re.search(r"\w", piece)]
