"""Where a reply marks a verdict, and which of several marks counts. All of it works on `plain_text`."""

import re
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from rewardline._workers.judge.parsing.text import Unreadable
from rewardline._workers.judge.parsing.words import (
    FAULTS,
    FINAL,
    IS,
    OTHER_QUANTITY,
    SAYS,
    SUPPOSE,
    WORD_START,
)


class Precedence(IntEnum):
    """How surely a value is the judge's own verdict."""

    UNRANKED = -1  # Steps: 7, which is never the verdict, but may be what the judge meant as one
    ASPECT = 0  # Clarity score: 7
    LOOSE = 1  # ... so 7/10.
    BOXED = 2  # \boxed{7} or <answer>7</answer>, which may just as well quote the work being judged
    MENTIONED = 3  # ... deserves [[7]] for ...
    DECLARED = 4  # Score: 7


class Slot(NamedTuple):
    """A place where a value should follow."""

    start: int
    value_at: int
    standing: Precedence
    closer: str  # what must follow the value, if it is enclosed
    below_label: bool
    note: str  # the brackets in "Score (1-10):"
    label: str
    foreign: bool  # its label is not English, so the rules for prose cannot tell what the sentence does


class Marker(NamedTuple):
    start: int
    standing: Precedence
    value: float | None
    fault: str = ""  # why it cannot be used, should it be the one that counts
    label: str | None = ""  # a judge revises a verdict by repeating its label; None if that proves nothing


# Every look backwards stops here, which keeps the work linear in the length of the reply.
_CONTEXT = 200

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
CONDITIONAL = re.compile(rf" ++{SUPPOSE}(?! i\b)")
# Without quotation marks, only the words just before a value show that it is the judged text's own.
_REPORTS = re.compile(
    rf"(?:{SAYS}| (?:rates|gives|awards|scores|grades) (?:itself|the \w++))(?: that| an?| the)?(?::\s*+| ?)\Z"
)
_COUNTS_FAULTS = re.compile(rf"{FAULTS}\w*+(?: found)?$")
_REWRITE = re.compile(r" (?:improved|revised|rewritten|corrected) (?:answer|response|version)\b")
_AWARDING = re.compile(
    r" (?:i|we)(?:'d|'ll| would| will)? (?:give|rate|score|award)"
    r"(?: it| this| (?:the|this) (?:response|answer))?(?: as)?(?: an?)?(?: (?:score|rating) of)? $"
)
_LINKING_WORDS = frozenset(
    {"final", "overall", "total", "revised", "updated", "corrected", "new"}
    | {"my", "the", "so", "but", "thus", "hence", "therefore", "actually", "wait", "now", "instead"}
)
_CONCLUDING = re.compile(
    rf"{WORD_START}(?:{FINAL}(?![a-z])|gesamt|(?:finally|revised|updated|corrected|new|actually|instead|yet)\b)"
)
_OTHER_QUANTITY = re.compile(OTHER_QUANTITY)
_STATES_ANOTHER = re.compile(
    rf"(?:{OTHER_QUANTITY}(?: \w+)?|\b(?:student|candidate|correct)(?:'s)? answer)(?:{IS}|:)[ \"']*$"
)
_NOTHING_GIVEN = re.compile(r"\Z|(?:n/a|none(?! of)|null|nan|[-+]?inf(?:inity)?)\b")


class Markup:
    """The ways to mark a verdict, for one set of labels such as "score" and "rating"."""

    def __init__(self, english: str, foreign: str) -> None:
        """Each is a regex for labels."""
        tag = rf"<(?:final )?(?:{english}|answer)>"
        self._opener = re.compile(
            rf"(?:{WORD_START}(?:{FINAL} ?)?(?P<label>{english}|(?P<foreign>{foreign}))(?: {FINAL})?"
            r"(?: ?\((?P<note>[^()\n]{1,30})\))?"
            rf"""(?:(?P<key>["'])?\]?{IS}? ?(?P<sign>[:=])"""
            rf"""|(?: - | ?\u2014 ?)(?=\d)|\]?(?= ?\n)|\](?= ?\d)|(?P<is>(?! ){IS}))"""
            rf"|(?P<tag>{tag}|\[result\]:?)|(?P<box>\\boxed ?\{{)|\[\[)"
            r"""(?P<wrapping>(?:\s++|[\[("'$]|\\[(\[]|\\(?:boxed|text|textbf|mathbf|d?frac)\{"""
            rf"|{tag}){{0,12}}+)"
        )

    def slots(self, text: str) -> Iterator[Slot]:
        position = 0
        while opener := self._opener.search(text, position):
            position, marks = opener.end(), opener[0]
            standing = _standing(text, opener)
            if opener["is"] and standing == Precedence.UNRANKED and "[[" in marks:
                position = opener.end("is")  # the brackets mark it better than the sentence does
            elif standing is not None:
                closer = "]]" if "[[" in marks else "}" if "{" in marks else "</" if "<" in marks else ""
                below_label = not closer and "\n" in opener["wrapping"]
                note, label, foreign = opener["note"] or "", opener["label"] or "", bool(opener["foreign"])
                yield Slot(opener.start(), position, standing, closer, below_label, note, label, foreign)


def _standing(text: str, opener: re.Match[str]) -> Precedence | None:
    if _REPORTS.search(text, max(0, opener.start() - 40), opener.start()):
        return None
    if opener["label"]:
        return _label_standing(text, opener)
    clause = clause_before(text, opener.start())
    if _SUPPOSING.search(clause) or _STATES_ANOTHER.search(clause):
        return None
    if opener["box"] or "answer" in (opener["tag"] or ""):
        return Precedence.BOXED
    if opener["tag"]:
        return Precedence.MENTIONED if clause.endswith(('"', "'")) else Precedence.DECLARED
    starts_line = text[max(0, opener.start() - 2) : opener.start()].rstrip(" ")[-1:] in ("", "\n")
    if starts_line or _AWARDING.search(clause):
        return Precedence.DECLARED
    return Precedence.ASPECT if _REWRITE.search(clause) else Precedence.MENTIONED


def _label_standing(text: str, opener: re.Match[str]) -> Precedence | None:
    clause = clause_before(text, opener.start())
    phrase = _last_phrase(clause)
    qualifiers = [word for word in phrase.split() if word not in _LINKING_WORDS and word != "-"]
    if qualifiers and _OTHER_QUANTITY.search(" ".join(qualifiers[-2 if opener["foreign"] else -1 :])):
        return None
    if CONDITIONAL.match(clause):
        return None
    if opener["is"] and (qualifiers or clause.endswith(('"', "'"))):
        return Precedence.UNRANKED
    if opener["key"] or opener["sign"] == "=" or (qualifiers and not opener["sign"]):
        return Precedence.ASPECT
    if (len(qualifiers) > 2 and not opener["foreign"]) or clause.endswith(('"', "'")):
        return None if _SUPPOSING.search(clause) else Precedence.MENTIONED
    return Precedence.ASPECT if qualifiers else Precedence.DECLARED


def prose_standing(text: str, start: int) -> Precedence | None:
    """The standing of a value with no marker of its own; None if it is not about the verdict."""
    before = text[max(0, start - _CONTEXT) : start].rstrip(" ")
    if _REPORTS.search(before[-40:]):
        return None
    if before.endswith(":"):
        label = _last_phrase(before[:-1])
        if _OTHER_QUANTITY.search(label) or CONDITIONAL.match(clause_before(before, len(before) - 1)):
            return None
        return Precedence.UNRANKED if _COUNTS_FAULTS.search(label) else Precedence.ASPECT
    clause = clause_before(text, start)
    if _AWARDING.search(clause):
        return Precedence.DECLARED
    return None if _SUPPOSING.search(clause) or _STATES_ANOTHER.search(clause) else Precedence.LOOSE


def blank_marker(text: str, slot: Slot) -> Marker | None:
    """A slot without a usable value still counts if it was meant to hold one, lest an earlier value win."""
    standing = slot.standing
    if not _NOTHING_GIVEN.match(text, slot.value_at):
        if not slot.closer:
            return None
        if text.startswith("[[", slot.start):
            standing = Precedence.MENTIONED  # even on a line of its own, [[1, 2], [3, 4]] declares nothing
    excerpt = text[slot.start : slot.value_at + 20][:60]
    return Marker(slot.start, standing, None, f"no verdict: no usable value in {excerpt!r}")


def labelled(marker: Marker, slot: Slot) -> Marker:
    return marker._replace(label=None if slot.foreign else slot.label)


def choose(text: str, markers: list[Marker], wanted: str) -> float:
    """The value of the last marker of the highest standing, unless another puts it in doubt."""
    chosen = max(markers, key=lambda marker: (marker.standing, marker.start), default=None)
    if chosen is None or chosen.standing == Precedence.UNRANKED:
        raise Unreadable(f"no verdict: found no {wanted}")
    if chosen.fault or chosen.value is None:
        raise Unreadable(chosen.fault)
    concludes = _concludes(text, chosen.start)
    for other in markers:
        if not other.fault and other.value != chosen.value and not _overrules(chosen, other, concludes):
            raise Unreadable(f"ambiguous: the reply gives more than one {wanted}")
    return chosen.value


def _overrules(chosen: Marker, other: Marker, concludes: bool) -> bool:
    if chosen.standing <= Precedence.LOOSE:
        return False
    if chosen.standing < Precedence.DECLARED and other.standing == Precedence.UNRANKED and not concludes:
        # The sentence may be quoting, and the unknown label be the judge's own.
        return other.start < chosen.start and not chosen.label
    if other.start > chosen.start:
        # After an English label, one in another script may well mean "final score".
        return other.standing <= Precedence.ASPECT and not (chosen.label and other.label is None)
    repeats = (
        chosen.standing == Precedence.DECLARED and chosen.label is not None and chosen.label == other.label
    )
    # Coming last proves nothing by itself.
    return other.standing < chosen.standing or repeats or concludes


def _concludes(text: str, start: int) -> bool:
    """Whether the label at `start`, or the clause up to it, says that this is the judge's last word."""
    clause, label = clause_before(text, start), re.split(r"[\d\n:\[]", text[start : start + 40])[0]
    return bool(_AWARDING.search(clause) or _CONCLUDING.search(clause + label))


def clause_before(text: str, position: int) -> str:
    """The clause up to `position`, behind one added space."""
    window = text[max(0, position - _CONTEXT) : position]
    starts = [window.rfind(end) + len(end) for end in _CLAUSE_ENDS if end in window]
    return " " + window[max(starts, default=0) :]


def _last_phrase(text: str) -> str:
    found = _UP_TO_PHRASE.match(text)
    return text[found.end() :] if found else text
