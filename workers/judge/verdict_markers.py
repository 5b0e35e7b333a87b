"""Where a reply marks a verdict, and which of several marks counts. All of it works on `plain_text`."""

import json
import re
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from workers.judge.verdict_text import Unreadable


class Standing(IntEnum):
    """How surely a value is the judge's own verdict."""

    ASPECT = 0  # Clarity score: 7
    LOOSE = 1  # ... so 7/10.
    BOXED = 2  # \boxed{7} or <answer>7</answer>, which may just as well quote the work being judged
    MENTIONED = 3  # ... deserves [[7]] for ...
    DECLARED = 4  # Score: 7


class Slot(NamedTuple):
    """A place where a value should follow."""

    start: int
    value_at: int
    standing: Standing
    closer: str  # what must follow the value, if it is enclosed
    below_label: bool
    note: str  # the brackets in "Score (1-10):"


class Marker(NamedTuple):
    start: int
    standing: Standing
    value: float | None
    fault: str = ""  # why it cannot be used, should it be the one that counts


# Every look backwards stops here, which keeps the work linear in the length of the reply.
_CONTEXT = 200
_MAX_BROKEN_OBJECTS = 20

_OBJECT_START = re.compile(r'\{\s*+"')
_LIST_GOES_ON = re.compile(r"\s*+(?:\]|,\s*+\{)")
_JSON = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False)

_CLAUSE_ENDS = (
    ". ",
    "! ",
    "? ",
    ": ",
    ";",
    "\n",
    " but ",
    " so ",
    " however",
    " therefore",
    " thus",
    " hence",
)
_UP_TO_PHRASE = re.compile(r".*(?:[^\w '-]| - )", re.DOTALL)
# These start with a space, not \b: the regex engine can skip ahead to a literal.
_SUPPOSING = re.compile(r" (?<!\bi )(?<!\bwe )(?<!rating )(?<!score )(?<!verdict )(?:would|could|might)\b")
_REWRITE = re.compile(r" (?:improved|revised|rewritten|corrected) (?:answer|response|version)\b")
_AWARDING = re.compile(
    r" (?:i|we)(?:'d|'ll| would| will)? (?:give|rate|score|award)"
    r"(?: it| this| (?:the|this) (?:response|answer))?(?: as)?(?: an?)?(?: (?:score|rating) of)? $"
)
_LINKING_WORDS = frozenset(
    {"final", "overall", "total", "revised", "updated", "corrected", "new"}
    | {"my", "the", "so", "but", "thus", "hence", "therefore", "actually", "wait", "now", "instead"}
)
_OTHER_QUANTITY = re.compile(r"\b(?:confidence|certainty|max|maximum|min|minimum|reference|expected)\b")
_NOTHING_GIVEN = re.compile(r"\Z|(?:n/a|none(?! of)|null|nan|[-+]?inf(?:inity)?)\b")


class Markup:
    """The ways to mark a verdict, for one set of labels such as "score" and "rating"."""

    def __init__(self, *labels: str) -> None:
        self._keys = [[prefix + label for label in labels] for prefix in ("final ", "overall ", "", "is ")]
        label = "|".join(labels)
        tag = rf"<(?:final )?(?:{label}|answer)>"
        self._opener = re.compile(
            rf"""(?:
                \b(?<!\w-)(?P<label>{label})(?:\ ?\((?P<note>[^()\n]{{1,30}})\))?
                    (?:(?P<key>["'])?(?:\ is)?\ ?(?P<sign>[:=])|\]?(?=\ ?\n))
                | (?P<tag>{tag}|\[result\]:?)
                | (?P<box>\\boxed\ ?\{{)
                | \[\[
            )(?P<wrapping>(?:\s++|[\[("'$]|\\[(\[]|\\(?:boxed|text|textbf|mathbf)\{{|{tag}){{0,12}}+)""",
            re.VERBOSE,
        )

    def flatten_json(self, text: str) -> str:
        """Rewrite each JSON object with a verdict as `[[verdict]]`, so its other fields cannot compete."""
        pieces = []
        copied = position = broken = 0
        # The decoder's errors count lines from the start of the text, so their number must be bounded.
        while broken < _MAX_BROKEN_OBJECTS and (found := _OBJECT_START.search(text, position)):
            try:
                fields, position = _JSON.raw_decode(text, found.start())
            except json.JSONDecodeError as error:
                position, broken = max(error.pos, found.end()), broken + 1
                continue
            except RecursionError:
                break
            verdict = self._verdict_field(fields)
            if verdict is not None and not _LIST_GOES_ON.match(text, position):
                pieces += [text[copied : found.start()], f"[[{verdict}]]"]
                copied = position
        return "".join([*pieces, text[copied:]])

    def _verdict_field(self, fields: dict[str, object]) -> str | None:
        for keys in self._keys:
            values = {str(fields[key]).lower() for key in keys if key in fields}
            if values:
                return values.pop() if len(values) == 1 else None
        return None

    def slots(self, text: str) -> Iterator[Slot]:
        cut_off_object = text.count("{") > text.count("}")
        for opener in self._opener.finditer(text):
            if opener["key"] and cut_off_object:
                continue
            standing = _standing(text, opener)
            if standing is None:
                continue
            marks = opener[0]
            closer = "]]" if "[[" in marks else "}" if "{" in marks else "</" if "<" in marks else ""
            below_label = not closer and "\n" in opener["wrapping"]
            yield Slot(opener.start(), opener.end(), standing, closer, below_label, opener["note"] or "")


def _standing(text: str, opener: re.Match[str]) -> Standing | None:
    if opener["label"]:
        return _label_standing(text, opener)
    clause = clause_before(text, opener.start())
    if _SUPPOSING.search(clause):
        return None
    if opener["box"] or "answer" in (opener["tag"] or ""):
        return Standing.BOXED
    if opener["tag"]:
        return Standing.MENTIONED if clause.endswith(('"', "'")) else Standing.DECLARED
    starts_line = text[max(0, opener.start() - 2) : opener.start()].rstrip(" ")[-1:] in ("", "\n")
    if starts_line or _AWARDING.search(clause):
        return Standing.DECLARED
    return Standing.ASPECT if _REWRITE.search(clause) else Standing.MENTIONED


def _label_standing(text: str, opener: re.Match[str]) -> Standing | None:
    clause = clause_before(text, opener.start())
    phrase = _last_phrase(clause)
    qualifiers = [word for word in phrase.split() if word not in _LINKING_WORDS and word != "-"]
    if qualifiers and _OTHER_QUANTITY.match(qualifiers[-1]):
        return None
    if opener["key"] or opener["sign"] == "=" or (qualifiers and not opener["sign"]):
        return Standing.ASPECT
    if len(qualifiers) > 2 or clause.endswith(('"', "'")):
        return None if _SUPPOSING.search(clause) else Standing.MENTIONED
    return Standing.ASPECT if qualifiers else Standing.DECLARED


def prose_standing(text: str, start: int) -> Standing | None:
    """The standing of a value with no marker of its own; None if it is not about the verdict."""
    before = text[max(0, start - _CONTEXT) : start].rstrip(" ")
    if before.endswith(":"):
        return None if _OTHER_QUANTITY.search(_last_phrase(before[:-1])) else Standing.ASPECT
    clause = clause_before(text, start)
    if _AWARDING.search(clause):
        return Standing.DECLARED
    return None if _SUPPOSING.search(clause) else Standing.LOOSE


def blank_marker(text: str, slot: Slot) -> Marker | None:
    """A slot without a usable value still counts if it was meant to hold one, lest an earlier value win."""
    standing = slot.standing
    if not _NOTHING_GIVEN.match(text, slot.value_at):
        if not slot.closer:
            return None
        if text.startswith("[[", slot.start):
            standing = Standing.MENTIONED  # even on a line of its own, [[1, 2], [3, 4]] declares nothing
    excerpt = text[slot.start : slot.value_at + 20][:60]
    return Marker(slot.start, standing, None, f"no verdict: no usable value in {excerpt!r}")


def choose(markers: list[Marker], wanted: str) -> float:
    """The value of the last marker of the highest standing, unless the reply goes on to contradict it."""
    if not markers:
        raise Unreadable(f"no verdict: found no {wanted}")
    chosen = max(markers, key=lambda marker: (marker.standing, marker.start))
    if chosen.fault or chosen.value is None:
        raise Unreadable(chosen.fault)
    for other in markers:
        if other.fault or other.value == chosen.value:
            continue
        # Among values that nothing marks as the verdict, coming last proves nothing.
        if chosen.standing <= Standing.LOOSE or (
            other.start > chosen.start and other.standing > Standing.ASPECT
        ):
            raise Unreadable(f"ambiguous: the reply gives more than one {wanted}")
    return chosen.value


def clause_before(text: str, position: int) -> str:
    """The clause up to `position`, behind one added space."""
    window = text[max(0, position - _CONTEXT) : position]
    starts = [window.rfind(end) + len(end) for end in _CLAUSE_ENDS if end in window]
    return " " + window[max(starts, default=0) :]


def _last_phrase(text: str) -> str:
    found = _UP_TO_PHRASE.match(text)
    return text[found.end() :] if found else text
