"""Finding several values in one reply: an object of criteria, or a score for each rollout of a group.

A reply may also quote the judged text, imagine a better one or add a ranking. So where two
findings differ, neither is taken.
"""

import re
from collections.abc import Collection, Iterator
from typing import Any

from rewardline._workers.judge.parsing.fields import on_stated_scale
from rewardline._workers.judge.parsing.json_values import json_values, rewrite_json
from rewardline._workers.judge.parsing.text import Unreadable

_SCORE_KEYS = ("scores", "verdicts", "ratings")
_NUMBERED_KEY = re.compile(r"(?:[^\W\d]|[ #]){0,20}(\d{1,5})")
_ID_KEY = re.compile(r"(?:^|_)(?:id|index|number|answer|response|candidate|completion|rollout)$")
_NUMBERED_LINE = re.compile(
    r"^[-*# ]{0,6}(?:[^\W\d]|[ #]){0,20}(\d{1,5})[*)]{0,2} ?[:\uff1a]\*{0,2} ?(.+)$", re.MULTILINE
)
_ROW_OF_NUMBERS = re.compile(r"(?:-?\d+(?:\.\d+)?(?:, | +))+-?\d+(?:\.\d+)?")
_NAMES_SCORES = re.compile(r"\b(?:scores|ratings|verdicts)\b", re.IGNORECASE)
_NAMES_AN_ORDER = re.compile(r"\b(?:rank\w*|order\w*)\b", re.IGNORECASE)
_MARKUP = " \n`*$.{}"


def read_fields(reply: str, keys: Collection[str]) -> dict[str, Any]:
    """These keys' values, from all the reply's JSON objects."""
    fields: dict[str, Any] = {}
    for each in json_values(reply):
        if (value := each.value) is None and any(_folded(key) in _folded(each.source) for key in keys):
            raise Unreadable("no verdict: the JSON is beyond repair")
        for key, found in fields_of(value, keys).items():
            if fields.setdefault(key, found) != found:
                raise Unreadable(f"ambiguous: two different values for {key}")
    if not fields:
        raise Unreadable(f"no verdict: no JSON object with {' or '.join(keys)}")
    return fields


def fields_of(value: Any, keys: Collection[str]) -> dict[str, Any]:
    """Case, word breaks and an ending such as `_score` do not matter, nor a `scores` around them."""
    if not isinstance(value, dict):
        return {}
    spelled = {_folded(key): each for key, each in value.items()}
    others = {key: each for key, each in spelled.items() if key not in map(_folded, keys)}
    found = {
        key: on_stated_scale(spelled[name], others)
        for key in keys
        for name in (f"{_folded(key)}_rating", f"{_folded(key)}_score", _folded(key))
        if name in spelled
    }
    inner = [spelled[key] for key in _SCORE_KEYS if key in spelled] or list(spelled.values())
    return found or (fields_of(inner[0], keys) if len(inner) == 1 else {})


def json_lists(text: str) -> Iterator[list[Any]]:
    """Each JSON value that gives one entry for each numbered rollout."""
    text = re.sub(r"(?<=\d)[\uff0c\u3001](?= ?\d)", ",", text)
    for found in json_values(text):
        if isinstance(value := found.value, dict):
            value = next(iter(fields_of(value, _SCORE_KEYS).values()), value)
            if entries := value if isinstance(value, list) else _numbered(value):
                yield _by_own_ids(entries)
        elif value and not isinstance(value[0], list) and _holds_scores(text, found.start, found.end):
            yield _by_own_ids(value)


def listed_in_lines(reply: str) -> list[Any] | None:
    """From lines such as `Answer 2: 7`, or a first or last line of only numbers."""
    text = rewrite_json(reply, lambda _: "...")
    lines = text.splitlines()
    rows = {line.strip() for line in (lines[0], lines[-1]) if _ROW_OF_NUMBERS.fullmatch(line.strip())}
    row = rows.pop().replace(",", " ").split() if len(rows) == 1 else None
    return _in_order(dict(_NUMBERED_LINE.findall(text))) or row


def _holds_scores(text: str, start: int, end: int) -> bool:
    """A list in mid-sentence is more likely quoted code, unless the sentence says what it is."""
    above, _, line = text[max(0, start - 80) : start].rpartition("\n")
    before = line.replace("\\boxed", "").strip(_MARKUP)
    lead = before or above.replace("```json", "").strip(_MARKUP).rpartition("\n")[2]
    if _NAMES_SCORES.search(before):
        return True
    if _NAMES_AN_ORDER.search(lead) and not _NAMES_SCORES.search(lead):
        return False
    after = text[end : end + 200]
    return not after.strip(_MARKUP) or not (before or after.partition("\n")[0].strip(_MARKUP))


def _by_own_ids(entries: list[Any]) -> list[Any]:
    """A judge that numbers its entries may list them by rank."""
    keys = [key for key in entries[0] if _ID_KEY.search(_folded(key))] if isinstance(entries[0], dict) else []
    for key in keys:
        numbered = {str(each.get(key)): each for each in entries if isinstance(each, dict)}
        if (ordered := _numbered(numbered)) and len(ordered) == len(entries):
            return ordered
    if keys:
        raise Unreadable("ambiguous: the entries are not numbered from 1")
    return entries


def _numbered(value: Any) -> list[Any] | None:
    if not isinstance(value, dict):
        return None
    return _in_order(
        {found[1]: each for key, each in value.items() if (found := _NUMBERED_KEY.fullmatch(key))}
    )


def _in_order(by_number: dict[str, Any]) -> list[Any] | None:
    numbers = [str(number) for number in range(1, len(by_number) + 1)]
    return [by_number[number] for number in numbers] if by_number.keys() == set(numbers) else None


def _folded(key: str) -> str:
    return re.sub(r"[\s_-]+", "_", key.strip().lower())
