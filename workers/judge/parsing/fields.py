"""One verdict from JSON: each value is put into the words of prose, and its strings are left out."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from rewardline._workers.judge.parsing.json_values import FoundJson, rewrite_json
from rewardline._workers.judge.parsing.text import Unreadable, plain_text
from rewardline._workers.judge.parsing.words import FINAL, OTHER_QUANTITY, REMARKS, WORD_START

DEEPEST_FIELD = 8

_NOT_THE_JUDGES = re.compile(
    rf"{OTHER_QUANTITY}|\b(?:student|candidate|model|correct|extracted|predicted)(?:'s)? answer"
)
_EXPLAINS = re.compile(REMARKS)
# What follows a prompt that wrote the opening brace itself.
_LACKS_ITS_BRACE = re.compile(r'"[^"\n]{1,80}" ?:')
_REMARK = re.compile(r"[,.;] | - ")


class Fields:
    """`labels` is a regex for the keys that name a verdict, and `is_value` tells a verdict from other text.

    Other fields with such a value become lines of `aside`, a format with `key` and `value`.
    """

    def __init__(self, labels: str, is_value: Callable[[str], object], aside: str) -> None:
        self._ranks = [
            re.compile(rf"{FINAL} ?(?:{labels})|(?:{labels}) {FINAL}"),
            re.compile(rf"(?:is |total )?(?:{labels})"),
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
        return "...\n" + "".join(self._asides("", value, DEEPEST_FIELD)) + "..."

    def _verdict(self, value: Any, depth: int) -> str | None:
        if not (depth and isinstance(value := _unwrapped(value), dict)):
            return None
        keyed = [(_key(key), each) for key, each in value.items()]
        for rank in self._ranks:
            # An English note is a remark, and a French one is a rating.
            named = [
                each for key, each in keyed if rank.fullmatch(key) and (key != "note" or self._whole(each))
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
                yield from self._asides(_key(name), each, depth - 1)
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
