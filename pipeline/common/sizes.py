"""Rough sizes of users' values, by which transactions, claims and pages are bounded."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

BYTES_IN_A_PART = 4 * 2**20


def size_of(value: Any) -> int:
    """About the length of a JSON value's text."""
    if isinstance(value, str):
        return len(value) + 3
    if isinstance(value, dict):
        return sum(map(len, value)) + sum(map(size_of, value.values())) + 2
    return sum(map(size_of, value)) + 2 if isinstance(value, list) else 8


def in_parts(items: Iterable[T], size: Callable[[T], int] = size_of) -> Iterator[list[T]]:
    """Each part ends with the item that takes it past BYTES_IN_A_PART."""
    part, total = [], 0
    for item in items:
        part.append(item)
        if (total := total + size(item)) >= BYTES_IN_A_PART:
            yield part
            part, total = [], 0
    if part:
        yield part
