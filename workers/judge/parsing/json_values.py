"""The JSON in a reply, valid or nearly so."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

import json_repair

# These bound the work on a degenerate reply: repair takes more than linear time.
MOST_BROKEN_VALUES = 50
LONGEST_REPAIR = 30_000
MOST_LISTS_IN_A_REPAIR = 100

_COMMENT = r'(?://|\#)[^\n"]{0,200}(?=[\n}])|/\*.{0,200}?\*/'
# A bare key counts only where a value may start, since LaTeX has braces and colons too.
_OBJECT = re.compile(
    rf"""(?:\[\s*+)?\{{\s*+(?:(?:{_COMMENT})\s*+)?["'\u201c\u2018][^\n]{{0,200}}?["'\u201d\u2019]\s*+[:\uff1a]
        |(?<![\w\\{{}}^$])(?:\[\s*+)?\{{\s*+\w[\w ]{{0,40}}:""",
    re.VERBOSE,
)
_OBJECT_OR_LIST = re.compile(rf'{_OBJECT.pattern}|(?P<list>\[(?=\s*+[-\d"\[tfn]))', re.VERBOSE)
# A judge that pastes JSON into a string does not escape it.
_PASTED = r'\{\s*+"\w[^"\n]{0,40}"\s*+:[^{}]*+\}?'
_CHARACTERS = rf'(?:(?!{_PASTED})[^"\\]|\\.)*+'
_STRING_OR_BRACKET = re.compile(
    rf'\\.|"{_CHARACTERS}(?:"|(?:{_PASTED}{_CHARACTERS})++(?:"|\Z))|[][{{}}]', re.DOTALL
)
_ENDS_IN_A_STRING = re.compile(r'"\s*+\}\Z')
_BRACE = re.compile(r'(?P<last_field>"(?:\s*+:\s*+[\w.+-]{1,20})?,?\s*+)?\}|\{')
_BLOCK = re.compile(r"(?:^|\n)[ \t]*(?:```\w*\s*)?\Z")
_PUNCTUATION = {0x201C: '"', 0x201D: '"', 0x2018: "'", 0x2019: "'", 0xFF1A: ":", 0xFF0C: ","}
_WORD = re.compile(r"(\d[\d.]*(?:e[-+]?\d+)?)|(none|[^\W\d]+|%)")


class FoundJson(NamedTuple):
    start: int
    end: int
    closed: bool
    source: str
    decoded: Any = None

    @property
    def value(self) -> Any:
        """None if it is beyond repair."""
        return _repaired(self.source) if self.decoded is None else self.decoded

    @property
    def has_fields(self) -> bool:
        """`[[7]]` and `["yes"]` are valid JSON too, but they are marks in prose."""
        return bool(_OBJECT.match(self.source)) or (len(self.decoded) > 1 and '"' in self.source)


def json_values(text: str) -> Iterator[FoundJson]:
    """The outermost objects and lists. A stray end of one shows that a `"}` before it was inside a string."""
    values = list(_values(text))
    first = next((n for n, each in enumerate(values) if _ENDS_IN_A_STRING.search(each.source)), len(values))
    end = depth = 0
    for value, following in zip_longest(values[first:], values[first + 1 :]):
        for brace in _BRACE.finditer(text, value.end, following.start if following else len(text)):
            if brace["last_field"] and not depth:
                end = brace.end()
            depth = max(0, depth + (1 if brace[0] == "{" else -1))
    if end:
        start = values[first].start
        values[first:] = [
            FoundJson(start, end, True, text[start:end]),
            *(v for v in values if v.start >= end),
        ]
    return iter(values)


def _values(text: str) -> Iterator[FoundJson]:
    position = broken_lists = broken_objects = 0
    while opening := (_OBJECT_OR_LIST if broken_lists < MOST_BROKEN_VALUES else _OBJECT).search(
        text, position
    ):
        start = opening.start()
        try:
            decoded, position = _DECODER.raw_decode(text, start)
            yield FoundJson(start, position, True, text[start:position], decoded)
        except (ValueError, RecursionError):
            if opening.lastgroup == "list":
                position, broken_lists = opening.end(), broken_lists + 1
                continue
            broken_objects += 1
            position, closed = (
                _end(text, start) if broken_objects < MOST_BROKEN_VALUES else (len(text), False)
            )
            yield FoundJson(start, position, closed, text[start:position])


def rewrite_json(text: str, rewrite: Callable[[FoundJson], str]) -> str:
    """The text with something else in the place of each value that has fields."""
    pieces, copied = [], 0
    for found in json_values(text):
        if found.has_fields:
            pieces += [text[copied : found.start], rewrite(found)]
            copied = found.end
    return "".join([*pieces, text[copied:]])


def _without_rival_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs) and any(fields[key] != value for key, value in pairs):
        raise ValueError("a key has two values")
    return fields


_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=_without_rival_keys)


def _end(text: str, start: int) -> tuple[int, bool]:
    """Where broken JSON ends, and whether it closes. A stray bracket further on shows that it went on."""
    steps = {"{": 1, "}": -1} if text[start] == "{" else {"[": 1, "]": -1}
    depth, lowest, end = 0, 1, None
    for token in _STRING_OR_BRACKET.finditer(text, start):
        depth += steps.get(token[0], 0)
        if depth < lowest:
            lowest, end = depth, token.end()
    if end:
        return end, True
    line = text[start:].partition("\n")[0]
    if _BLOCK.search(text[max(0, start - 40) : start]) or not line.strip("[{ \r"):
        return len(text), False
    return start + len(line), False


def _repaired(source: str) -> Any:
    """The library drops what it cannot place, such as the `or 8` of `7 or 8`, and that is no repair."""
    source = source.rstrip("` \r\n")
    too_costly = len(source) > LONGEST_REPAIR or source.count("[") > MOST_LISTS_IN_A_REPAIR
    # One that stops in mid-value may have lost a digit.
    if too_costly or not source.endswith(("}", "]", '"', "true", "false")):
        return None
    source = _STRING_OR_BRACKET.sub(lambda token: re.sub(_PASTED, "", token[0]), source)
    # Escapes only matter inside strings, and LaTeX is full of false ones.
    source = re.sub(r"\\.", " ", source if '":' in source else source.translate(_PUNCTUATION))
    try:
        value = json_repair.loads(source)
        kept = _words(json.dumps(value, ensure_ascii=False))
    except (ValueError, RecursionError):
        return None
    return None if _words(re.sub(_COMMENT, "", source)) - kept else value


def _words(text: str) -> Counter[str]:
    """Numbers, and `None` and `null`, count alike, because repair respells them."""
    words = _WORD.findall(re.sub(r"\\.", " ", text).lower())
    return Counter("null" if word == "none" else word for _, word in words)
