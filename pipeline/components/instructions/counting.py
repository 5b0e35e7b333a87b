"""The units that instructions count: sentences, words, paragraphs. Each takes one pass over the text."""

import operator
import re
from collections.abc import Callable

RELATIONS: dict[str, Callable[[int, int], bool]] = {
    "less than": operator.lt,
    "at least": operator.ge,
    "at most": operator.le,
    "around": lambda count, target: abs(count - target) <= max(round(target / 10), 1),
}

_STOP = re.compile(r"""(?<![.?!])([.?!]++)["'\u201d\u2019)\]}*]*+(?=\s|\Z)|[\u3002\uff01\uff1f\u0964]++""")
_LAST_WORD = re.compile(r"[\w.'\u2019]*\Z")
_NEXT = re.compile(r"\s*+(\w*+)")
_TITLE = re.compile(r"mrs?|ms|dr|prof|st|mt|vs?|gen|sen|rep|col|lt|capt|e\.g|i\.e|[a-z]")
_ABBREVIATION = re.compile(r"(?:[a-z]{1,2}\.)+[a-z]|inc|ltd|corp|co|[js]r|ft|jan|feb|aug|sept?|oct|nov|dec")
_OPENER = re.compile(r"The|This|That|These|There|It|He|She|They|We|I|In|But|However|If|When|While|So|Yet")
# To `re`, an accent or a vowel sign of Arabic, an Indic script or Thai is no part of a word.
_RUN = r"[\w\u0300-\u036f\u064b-\u065f\u0900-\u0963\u0966-\u0e4e]++"
_WORD = re.compile(rf"{_RUN}(?:(?:[-./'\u2019]|(?<=\d)[,:](?=\d)){_RUN})*+")


def sentences(text: str) -> list[str]:
    pieces, start = [], 0
    for stop in _STOP.finditer(text):
        if _ends_sentence(stop):
            pieces.append(text[start : stop.end()])
            start = stop.end()
    return [piece.strip() for piece in (*pieces, text[start:]) if _WORD.search(piece)]


def _ends_sentence(stop: re.Match[str]) -> bool:
    if not (stop[1] or "").endswith("."):
        return True
    last = _LAST_WORD.search(stop.string[max(stop.start() - 12, 0) : stop.start()])
    following = _NEXT.match(stop.string, stop.end())
    before, after = last[0].lower() if last else "", following[1] if following else ""
    if stop[1].endswith("..") or _ABBREVIATION.fullmatch(before) or _TITLE.fullmatch(before):
        return bool(_OPENER.fullmatch(after)) and (len(before) == 1 or not _TITLE.fullmatch(before))
    return not (before.isdigit() and after[:1].islower())


def words(text: str) -> list[str]:
    """Without punctuation. `well-known` and `don't` are one each."""
    return _WORD.findall(text)


def letter_runs(text: str) -> int:
    """IFEval's count of words, in which `don't` is two."""
    return len(re.findall(_RUN, text))


def capital_words(text: str) -> int:
    """`NASA's` and `I'm` each have one."""
    return sum(re.sub(r"['\u2019](?:s|m|d|ll|ve|re)$", "", word).isupper() for word in words(text))


def sections(text: str, divider: str) -> list[str]:
    """A divider may open or close the text. Two with nothing between them spoil it, and there are none."""
    parts = [part.strip() for part in text.split(divider)]
    return [part for part in parts if part] if all(parts[1:-1]) else []


def occurrences(text: str, keyword: str) -> int:
    """In any case, and inside other words too."""
    return len(re.findall(re.escape(keyword), text, re.I))


def whole_occurrences(text: str, word: str) -> int:
    return len(re.findall(rf"(?<!\w){re.escape(word)}(?!\w)", text, re.I))
