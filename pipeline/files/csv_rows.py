"""A CSV file's rows. Its cells have no types, so each is read by what its column is for."""

import ast
import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import Any

from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.common.spreadsheets import unescaped
from rewardline._pipeline.files.columns import is_exported
from rewardline._pipeline.scoring.groups import CheckedGroup

LONGEST_CELL = 128 * 2**20

_FIELDS = {*CheckedGroup.model_fields, "completion", "length", "position", "group_id"}
_VERLS = {"input": "prompt", "output": "completion", "gts": "reference"}
_NESTED = ("completions", "lengths", "extras", "scores", "metadata", "options", "conversations")
_NAMES = ("id", "group_id", "prompt_id", "split", "rubric")
_NUMBER = re.compile(r"-?\d{1,18}(?:\.\d+)?(?:e[-+]\d+)?", re.ASCII)
# NumPy prints an array without commas, and Python would join its texts into one.
_ARRAY = re.compile(r"""\[(['"])[^'"]*+\1\s++['"]""")


def csv_rows(lines: Iterable[str], name: str, named: Mapping[str, str]) -> Iterator[tuple[str, Any]]:
    """Each row with its place as `file:line`. `named` maps a field to the user's column for it."""
    records = _records(iter(lines), name)
    place, header = next(records, (name, []))
    columns = [_column_name(each.strip(), named) for each in header]
    if twice := [each for each in columns if each and columns.count(each) > 1]:
        raise InputError(f"{place}: the header has the column `{twice[0]}` twice")
    if header and sum(map(bool, columns)) < 2 and columns[0] != "conversations":
        raise InputError(f"{place}: the first line should name the columns, such as prompt,completion")
    fields = _VERLS | {column: field for field, column in named.items()}
    exported = is_exported(columns)
    for place, cells in records:
        if len(cells) < len(columns) or any(cells[len(columns) :]):
            raise InputError(
                f"{place}: has {len(cells)} cells for {len(columns)} columns; "
                "a cell with a separator or a line break goes in double quotes"
            )
        row = {}
        for column, cell in zip(columns, cells, strict=False):
            try:
                if column:  # pandas writes its index under no name
                    field = fields.get(column, column)
                    row[column] = _exported_value(field, cell) if exported else _value(field, cell)
            except ValueError as error:
                raise InputError(f"{place}: {column}: {error}") from None
        yield place, row


def _records(lines: Iterator[str], name: str) -> Iterator[tuple[str, list[str]]]:
    line, first = next(((at, each) for at, each in enumerate(lines, 1) if each.strip()), (1, ""))
    csv.field_size_limit(max(LONGEST_CELL, csv.field_size_limit()))
    if "\r" in first.rstrip():
        raise InputError(f"{name}:{line}: its lines end in a bare CR; save it with LF or CRLF")
    separator = max(",;\t", key=first.count)
    # Unless the header is spaced out too, a space that begins a cell is part of its text.
    spaced = f"{separator} " in first
    reader = csv.reader(chain([first], lines), delimiter=separator, skipinitialspace=spaced, strict=True)
    start = line
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield f"{name}:{line}", cells
            line = start + reader.line_num
    except csv.Error as error:
        raise InputError(
            f'{name}:{line}: not valid CSV: {error}; a quote inside a cell is written ""'
        ) from None


def _column_name(stated: str, named: Mapping[str, str]) -> str:
    return stated.lower() if stated.lower() in _FIELDS and stated not in named.values() else stated


def _exported_value(field: str, cell: str) -> Any:
    """`export` has other columns for messages, and for a reference that is not text."""
    text = unescaped(cell)
    return (
        text if field in ("prompt", "completion") or (text and field == "reference") else _value(field, text)
    )


def _value(field: str, cell: str) -> Any:
    if field in ("prompt", "completion"):
        return turns if _are_turns(turns := _nested(cell)) else cell
    if not (text := cell.strip()):
        return None
    if field in _NAMES:
        return text
    if _ARRAY.match(text):
        raise ValueError("is an array as NumPy prints it; write it as JSON")
    nested = _nested(text)
    if field in _NESTED:
        if nested is None:
            raise ValueError("should be a list or an object, written as JSON")
        return nested
    # As a reference, [1, 2] is an interval and {} a set.
    if field == "reference":
        holds_text = isinstance(nested, dict) or any(isinstance(each, str | dict) for each in nested or [])
        return nested if nested and holds_text else cell
    if nested is not None:
        return nested
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if _NUMBER.fullmatch(text):
        number = int(text) if text.lstrip("-").isdecimal() else float(text)
        # Elsewhere, 007 and 1.50 may be meant as they are written.
        return number if str(number) == text or field in _FIELDS else text
    return text


def _nested(text: str) -> list[Any] | dict[str, Any] | None:
    """A list or an object: in JSON, or exactly as Python prints it, which is how pandas writes one."""
    if not text.startswith(("[", "{")):
        return None
    with suppress(ValueError, RecursionError):
        found: list[Any] | dict[str, Any] = json.loads(text, strict=False)
        return found
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if isinstance(found := ast.literal_eval(text), list | dict) and repr(found) == text:
            return found
    return None


def _are_turns(value: Any) -> bool:
    keys = ({"role", "content"}, {"role", "tool_calls"}, {"from", "value"})
    turns = value if isinstance(value, list) else []
    return bool(turns) and all(
        isinstance(turn, dict) and any(map(set(turn).issuperset, keys)) for turn in turns
    )
