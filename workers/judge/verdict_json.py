"""Finding several values in one reply: an object of criteria, or a score for each rollout of a group."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from workers.judge.verdict_text import Unreadable, spoken_text

MOST_BROKEN_VALUES = 200

_DECODER = json.JSONDecoder(strict=False)
_OPENING = re.compile(r'\{\s*"|\[')
_NUMBERED_KEY = re.compile(r"[a-z _#]{0,20}(\d{1,5})", re.IGNORECASE)
_NUMBERED_LINE = re.compile(
    r"^[-*# ]{0,6}[a-z #]{0,20}(\d{1,5})[*)]{0,2} ?:\*{0,2} ?(.+)$", re.IGNORECASE | re.MULTILINE
)
_ROW_OF_NUMBERS = re.compile(r"(?:-?\d+(?:\.\d+)?(?:, | +))+-?\d+(?:\.\d+)?")


def read_fields(reply: str, keys: Collection[str]) -> dict[str, Any]:
    """These keys' values in the last JSON object that has any of them."""
    for value, _ in reversed(list(_json_values(spoken_text(reply)))):
        if fields := fields_of(value, keys):
            return fields
    raise Unreadable(f"no verdict: no JSON object with {' or '.join(keys)}")


def fields_of(value: Any, keys: Collection[str]) -> dict[str, Any]:
    """Case and the kind of word break do not matter, nor does one object around them, such as `scores`."""
    if not isinstance(value, dict):
        return {}
    for candidate in [value, *(each for each in value.values() if isinstance(each, dict))]:
        spelled = {_folded(key): each for key, each in candidate.items()}
        if found := {key: spelled[_folded(key)] for key in keys if _folded(key) in spelled}:
            return found
    return {}


def read_entries(reply: str, count: int) -> list[Any]:
    """One value for each of `count` numbered rollouts."""
    text = spoken_text(reply)
    entries = _json_entries(text) or _in_order(dict(_NUMBERED_LINE.findall(text))) or _row(text)
    if not entries:
        raise Unreadable("no verdict: no list of scores, and no lines such as `1: 7`")
    if len(entries) != count:
        raise Unreadable(f"no verdict: {len(entries)} scores for {count} rollouts")
    return entries


def _json_entries(text: str) -> list[Any] | None:
    for value, end in reversed(list(_json_values(text))):
        if isinstance(value, dict):
            value = next(iter(fields_of(value, ["scores", "verdicts", "ratings"]).values()), value)
            if entries := value if isinstance(value, list) else _numbered(value):
                return _by_own_ids(entries)
        # A list in mid-text is more likely quoted code, and `[[7]]` is one rating.
        elif value and not text[end:].strip("`. \n") and not isinstance(value[0], list):
            return _by_own_ids(value)
    return None


def _by_own_ids(entries: list[Any]) -> list[Any]:
    """A judge that numbers its entries may list them by rank."""
    ids = [
        next(iter(fields_of(each, ["id", "index", "response", "number"]).values()), None) for each in entries
    ]
    if None in ids:
        return entries
    if ordered := _numbered(dict(zip(map(str, ids), entries, strict=True))):
        return ordered
    raise Unreadable("ambiguous: the entries are not numbered from 1")


def _numbered(value: Any) -> list[Any] | None:
    if not isinstance(value, dict):
        return None
    return _in_order(
        {found[1]: each for key, each in value.items() if (found := _NUMBERED_KEY.fullmatch(key))}
    )


def _in_order(by_number: dict[str, Any]) -> list[Any] | None:
    numbers = [str(number) for number in range(1, len(by_number) + 1)]
    return [by_number[number] for number in numbers] if by_number.keys() == set(numbers) else None


def _row(text: str) -> list[Any] | None:
    lines = text.splitlines()
    rows = {line.strip() for line in (lines[0], lines[-1]) if _ROW_OF_NUMBERS.fullmatch(line.strip())}
    return rows.pop().replace(",", " ").split() if len(rows) == 1 else None


def _json_values(text: str) -> Iterator[tuple[Any, int]]:
    """The outermost objects and lists, each with the place where it ends."""
    position = broken = 0
    while broken < MOST_BROKEN_VALUES and (opening := _OPENING.search(text, position)):
        try:
            value, position = _DECODER.raw_decode(text, opening.start())
            yield value, position
        except (ValueError, RecursionError) as error:
            position, broken = max(opening.end(), getattr(error, "pos", 0)), broken + 1


def _folded(key: str) -> str:
    return re.sub(r"[\s_-]+", "_", key.strip().lower())
