"""`type: match`: is a short answer one of the accepted texts? SQuAD's exact match and F1."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Mapping
from importlib import import_module
from typing import Any, Literal

from rewardline._pipeline.components.math import AnswerPlace, compiled
from rewardline._pipeline.components.repetition import split_words
from rewardline._pipeline.components.verifier import Verifier
from rewardline._pipeline.rollouts.decoding import BadReference, decoded
from rewardline._pipeline.rollouts.types import Rollout

_THOUSANDS = r"(?<=\d),(?=\d{3}(?!\d))"
_MEANINGFUL = (
    r"(?<=\d)[-.,/:^*+](?=\d)|(?<=\de)-(?=\d)"  # 1.5 is not 15
    r"|(?<![^\s(${*=<>])(?:-(?=[$€£.]?\d)|\.(?=\d))|(?<=-)\.(?=\d)"  # -4 is not 4
    r"|[<>](?==? ?-?\d)"  # <5 is not >5
    r"|(?:(?<=\b[a-z])|(?<=\bab))(?:(?:\+\+?|#)(?!\w)|-(?![\w-]| \w))"  # C++ is not C, and O- is not O
)
_MARK = rf"(?P<kept>{_MEANINGFUL})|[^\w\s]|_"
_SPACED = r"(?<=\d) ([-/^*+]) (?=\d)|([<>]=?) (?=-?\d)"
_EXPONENT = "(?<=[0-9])(?=[\u2070\u00b9\u00b2\u00b3\u2074-\u2079\u207b])"
_DASHES = str.maketrans(dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-") | {"\u2044": "/"})
_PACKED = r"""\s*[\[{](?:[\s\d.,\[]*["']|\s*[\]}])"""
_VERDICTS = (["yes"], ["no"], ["noanswer"])


class Match(Verifier):
    fingerprint = "match@1"

    type: Literal["match"]
    metric: Literal["exact", "f1"] = "exact"
    answer: AnswerPlace = "auto"

    def warm_up(self) -> None:
        import_module("rewardline._pipeline.answers.short")

    def verify(self, rollout: Rollout) -> tuple[float, str]:
        from rewardline._pipeline.answers.short import short_answers

        accepted = [_words(text) for text in _accepted_texts(rollout.reference)]
        text = self.text(rollout)
        answers = short_answers(text, compiled(self.answer))
        if self.answer == "auto" and answers != [text.strip()] and _words(text) in accepted:
            answers = [text.strip()]  # the reference itself has the word "answer" in it
        readings = {tuple(_words(answer)) for answer in answers}
        if len(readings) != 1:
            return 0.0, f"different answers: {', '.join(answers)}" if answers else "no answer"
        words = list(readings.pop())
        score = float(words in accepted) if self.metric == "exact" else max(_f1(words, e) for e in accepted)
        return score, answers[0]


def _accepted_texts(reference: Any) -> list[str]:
    given = _unpacked(reference)
    if isinstance(given, Mapping) and "target" in given:
        given = _unpacked(given["target"])
    entries = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(entry, str | int | float) and not isinstance(entry, bool) for entry in entries):
        raise BadReference(
            f'the reference should be text, a list of texts or {{"target": [...]}}, not {reference!r:.80}'
        )
    texts = [repr(entry).removesuffix(".0") if isinstance(entry, float) else str(entry) for entry in entries]
    if not (texts := [text for text in texts if text.strip()]):
        raise BadReference("the reference is empty")
    return texts


def _unpacked(reference: Any) -> Any:
    """Text is a list or a mapping only if it quotes something, so `[1, 2]` is one answer."""
    from rewardline._pipeline.answers.enclosures import QUOTED

    if not (isinstance(reference, str) and re.match(_PACKED, reference)):
        return reference
    given = decoded(reference)
    # Python reads NumPy's ['a' 'b'] as ['ab'].
    if given is reference or re.search(r'"\s+"', re.sub(QUOTED, '"', reference)):
        raise BadReference(f"the reference is neither JSON nor a Python literal: {reference!r:.80}")
    return given


def _words(text: str) -> list[str]:
    """Never none, unless the text is blank: `A` and `!!!` are answers too."""
    text = unicodedata.normalize("NFKC", re.sub(_EXPONENT, "^", text)).lower().translate(_DASHES)
    text = re.sub(_SPACED, r"\1\2", text)
    bare = re.sub(_MARK, _unless_punctuation, re.sub(_THOUSANDS, "", text))
    words = split_words(bare)
    name = ["a"] if words[-1:] == ["a"] else []  # as in "vitamin A"
    return [word for word in words if word not in ("a", "an", "the")] + name or words or text.split()


def _unless_punctuation(mark: re.Match[str]) -> str:
    if mark["kept"]:
        return mark[0]
    return "" if mark[0] in string.punctuation or unicodedata.category(mark[0])[0] == "P" else mark[0]


def _f1(words: list[str], expected: list[str]) -> float:
    if expected in _VERDICTS:  # or "yes no" would always earn two thirds
        return float(words == expected)
    return 2 * (Counter(expected) & Counter(words)).total() / (len(words) + len(expected))
