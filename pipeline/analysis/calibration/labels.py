"""Labels as people type them. What is not plainly right, wrong or blank is an error, and never a guess."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.scoring.groups import CheckedGroup

_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(["true", "t", "yes", "y", "right", "correct", "pass", "passed", "good"], True),
    **dict.fromkeys(["false", "f", "no", "n", "wrong", "incorrect", "fail", "failed", "bad"], False),
    **dict.fromkeys(["", "-", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"], None),
}
_ABSENT = object()


def label_of(value: Any) -> bool | None:
    """Raises ValueError."""
    number = value
    if isinstance(value, str):
        if (word := value.strip().strip("'\"").removesuffix(".").casefold()) in _WORDS:
            return _WORDS[word]
        with suppress(ValueError):
            number = float(word)
    if number is None or number in (0, 1):
        return None if number is None else bool(number)
    raise ValueError(
        f"cannot read {value!r:.60} as a label; write true or false, yes or no, 1 or 0, or leave it blank"
    )


def take_labels(group: CheckedGroup, name: str, places: Sequence[str]) -> list[bool | None] | None:
    """One for each rollout, or None if the group has no such column. `places` name the rollouts in errors.

    The column is taken out of the group, so that no scorer is shown the answer.
    """
    own = [_take(extra or {}, name, ("extra.", "extras.")) for extra in group.extras or []]
    shared = _take(group.metadata, name, ("metadata.",))
    if any(each is not _ABSENT for each in own):
        values = [None if each is _ABSENT else each[0] if _is_single(each) else each for each in own]
    elif shared is not _ABSENT:
        values = _spread(shared, len(places), f"{places[0]}: {name}")
    elif (given := name.removeprefix("scores.")) in group.scores:
        values = group.scores[given]
    else:
        return None
    labels = []
    for position, (place, value) in enumerate(zip(places, values, strict=True)):
        try:
            labels.append(label_of(value))
        except ValueError as error:
            entry = f"[{position}]" if len(set(places)) < len(places) else ""
            raise InputError(f"{place}: {name}{entry}: {error}") from None
    return labels


def columns_of(group: CheckedGroup) -> set[str]:
    """Those that could hold labels."""
    return set(group.metadata).union(*(extra or () for extra in group.extras or []), group.scores)


def _take(row: dict[str, Any], name: str, prefixes: Sequence[str] = ()) -> Any:
    if name in row:
        return row.pop(name)
    head, _, rest = name.partition(".")
    if rest and isinstance(row.get(head), Mapping):
        row[head] = dict(row[head])  # rows of one group may share it
        return _take(row[head], rest)
    return _take(row, rest) if f"{head}." in prefixes else _ABSENT


def _is_single(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 1


def _spread(value: Any, count: int, where: str) -> list[Any]:
    if isinstance(value, str):  # as in a spreadsheet's cell: `yes, no` or `[1 0]`
        text = value.strip().removeprefix("[").removesuffix("]").strip()
        value = re.split(r"[,;|]" if re.search(r"[,;|]", text) else r"\s+", text) if count > 1 else [text]
    values = value if isinstance(value, list) else [value]
    if len(values) == count:
        return values
    with suppress(ValueError):
        if all(label_of(each) is None for each in values):
            return [None] * count
    raise InputError(
        f"{where}: has {len(values)} for {count} completions; "
        "give a list with a label for each, and null where there is none"
    )
