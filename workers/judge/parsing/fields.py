"""One verdict from JSON: each value is put into the words of prose, and its strings are left out."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from rewardline._workers.judge.parsing.json_values import FoundJson, rewrite_json
from rewardline._workers.judge.parsing.text import Unreadable, plain_text
from rewardline._workers.judge.parsing.words import FAULTS, FINAL, OTHER_QUANTITY, REMARKS, WORD_START

DEEPEST_FIELD = 8

_NOT_THE_JUDGES = re.compile(
    rf"^(?!.*\b(?:match|agree|equal|equivalent|same|consistent)).*?{OTHER_QUANTITY}"
    r"|\b(?:student|candidate|model|correct|extracted|predicted)(?:'s)? answer"
)
_FAULT = re.compile(FAULTS)
_UNDECIDED = re.compile(r"n/?a|null|none|unknown|unsure|unclear|uncertain|maybe|partial(?:ly)?|partly")
_NAMES_THE_SCALE = re.compile(
    r"max(?:imum)?(?: possible)?(?: (?:score|rating|points|value))?|(?:score |rating )?(?:max|scale|range)"
    r"|out of|[满滿]分|満点|만점"
)
_EXPLAINS = re.compile(REMARKS)
# What follows a prompt that wrote the opening brace itself.
_LACKS_ITS_BRACE = re.compile(r'"[^"\n]{1,80}" ?:')
_REMARK = re.compile(r"[,.;] | - ")


class Fields:
    """`labels` is a regex for the keys that name a verdict, and `is_value` tells a verdict from other text.

    Other fields with such a value become lines of `aside`, a format with `key` and `value`.
    Under a key that matches `flags`, 1 and 0 are true and false.
    """

    def __init__(
        self, labels: str, is_value: Callable[[str], object], aside: str, flags: str = "(?!)"
    ) -> None:
        self._flags = re.compile(flags)
        self._ranks = [
            re.compile(rf"{FINAL} ?(?:{labels})|(?:{labels}) {FINAL}"),
            # A `revised_score` may be the judge's last word, or its score for a rewritten answer.
            re.compile(rf"(?:(?:is|total|revised|updated|corrected|adjusted|new) )?(?:{labels})"),
        ]
        self._mention = re.compile(rf"{WORD_START}(?:{labels})\W{{0,3}}:")
        self._is_value, self._aside = is_value, aside

    def as_prose(self, reply: str) -> str:
        """The reply as `plain_text`, with `[[verdict]]` in the place of an object that has one."""
        if _LACKS_ITS_BRACE.match(reply) and reply.endswith("}"):
            reply = "{" + reply
        return plain_text(rewrite_json(reply, self._rewritten))

    def _rewritten(self, found: FoundJson) -> str:
        if (value := found.value) is None:
            return "[[n/a]]" if self._mention.search(plain_text(found.source)) else "..."
        if (verdict := self._verdict(value, DEEPEST_FIELD)) is not None:
            return f"[[{verdict}]]"
        if isinstance(value, dict) and self._is_undecided(value):
            return "... [[n/a]] ..."
        return "...\n" + "".join(self._asides("", value, DEEPEST_FIELD)) + "..."

    def _is_undecided(self, fields: dict[str, Any]) -> bool:
        """Whether a field reports a fault or is left open, so that no unlabelled one is the verdict."""
        keyed = [(_key(key), each) for key, each in fields.items()]
        return any(self._whole(each) for _, each in keyed) and any(
            self._whole(each) if _FAULT.search(key) else each is None or _UNDECIDED.fullmatch(_written(each))
            for key, each in keyed
            if not (_EXPLAINS.search(key) or _NOT_THE_JUDGES.search(key))
        )

    def _named(self, key: str, value: Any) -> Any:
        """The value under a label, in its usual form."""
        if isinstance(value, dict) and "value" in value:
            return {key if name == "value" else name: each for name, each in value.items()}
        return bool(value) if value in (0, 1) and self._flags.search(key) else value

    def _verdict(self, value: Any, depth: int) -> str | None:
        if not (depth and isinstance(value := _unwrapped(value), dict)):
            return None
        keyed = [(_key(key), each) for key, each in value.items()]
        for rank in self._ranks:
            # An English note is a remark, and a French one is a rating.
            named = [
                on_stated_scale(self._named(key, each), value)
                for key, each in keyed
                if rank.fullmatch(key) and (key != "note" or self._whole(each))
            ]
            verdicts = {self._verdict(each, depth - 1) or self._leading(each) for each in named} - {None}
            if len(verdicts) > 1:
                raise Unreadable("ambiguous: two fields give different verdicts")
            if verdicts or not all(isinstance(each, dict) for each in named):
                return next(iter(verdicts), "n/a")
        return None

    def _asides(self, key: str, value: Any, depth: int) -> Iterator[str]:
        if not depth or _NOT_THE_JUDGES.search(key):
            return
        if isinstance(value, dict):
            for name, each in value.items():
                rating = on_stated_scale(each, value) if self._mention.search(f"{_key(name)}:") else each
                yield from self._asides(_key(name), rating, depth - 1)
        elif isinstance(value, list):
            for each in value:
                yield from self._asides(key, each, depth - 1)
        elif (written := self._whole(value)) and not (isinstance(value, str) and _EXPLAINS.search(key)):
            yield self._aside.format(key=" ".join(re.findall(r"\w+", key)[-1:]), value=written) + "\n"

    def _whole(self, value: Any) -> str | None:
        text = _written(value)
        return text if self._is_value(text) else None

    def _leading(self, value: Any) -> str | None:
        """A field that is named as the verdict may add a remark to it, but no second value."""
        first, *rest = _REMARK.split(_written(value))
        rivalled = any(self._whole(piece) or re.search(r"\d", piece) for piece in rest)
        return self._whole(value) or (None if rivalled else self._whole(first))


def on_stated_scale(value: Any, fields: dict[str, Any]) -> Any:
    """A 4 beside `"max_score": 5` or `"scale": "1-5"` becomes 4/5."""
    stated = " ".join(str(each) for key, each in fields.items() if _NAMES_THE_SCALE.fullmatch(_key(key)))
    if (top := largest_number(stated)) is None:
        return value

    def rated(each: Any) -> Any:
        return f"{each}/{top:g}" if re.fullmatch(r"-?[\d.]+", _written(each)) else each

    return [rated(each) for each in value] if isinstance(value, list) else rated(value)


def largest_number(text: str) -> float | None:
    return max(map(float, re.findall(r"(?<![\d.])-?\d+(?:\.\d+)?", text)), default=None)


def _unwrapped(value: Any) -> Any:
    while isinstance(value, list) and len(value) == 1:
        value = value[0]
    return value


def _written(value: Any) -> str:
    value = _unwrapped(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if isinstance(value, dict | list | None) else plain_text(str(value)).lstrip("[").rstrip("].!")


def _key(key: str) -> str:
    return plain_text(re.sub(r"(?<=[a-z])(?=[A-Z])|-", " ", key))
