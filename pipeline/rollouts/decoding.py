"""Reads the values that replies and references hold as text."""

import ast
import json
import math
import re
import warnings
from typing import Any

_FENCED = re.compile(r"```(?:[a-zA-Z_]*+[ \t\r]*+\n|(?i:json))?(.*)```", re.S)


class BadReference(ValueError):
    """The reference is empty or unreadable, so no completion can be graded against it."""


def strict_json(text: str, *, repeated_keys: bool = False) -> Any:
    """Raises ValueError for what Python's parser alone lets through: NaN, infinity and a repeated key."""
    try:
        return (_WITH_REPEATS if repeated_keys else _STRICT).decode(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def json_values(text: str) -> list[Any]:
    """Those of a text that holds several, one after another."""
    values, at = [], 0
    try:
        while (gap := _GAP.match(text, at)) and gap.end() < len(text):
            value, at = _STRICT.raw_decode(text, gap.end())
            values.append(value)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    return values


def python_expression(text: str) -> ast.expr:
    """Parsed and never run. Raises ValueError."""
    try:
        with warnings.catch_warnings(action="ignore"):  # of escapes such as \d
            return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):  # the last is how the parser says "too deep"
        raise ValueError("it is not a Python expression") from None


def decoded(value: Any) -> Any:
    """A list or mapping that a data set stores as JSON or as a Python literal. Others stay as they are."""
    if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
        return value
    try:
        return strict_json(value)
    except ValueError:
        try:
            return ast.literal_eval(python_expression(value))
        except (ValueError, TypeError):
            return value


def unfenced(text: str) -> str:
    """Without the Markdown code fence that holds the whole text, if one does."""
    fenced = _FENCED.fullmatch(text := text.strip())
    return fenced[1].strip() if fenced else text


def _finite(written: str) -> float:
    if not math.isfinite(number := float(written)):
        raise ValueError(f"{written:.20} is not a finite number")
    return number


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("an object repeats a key")
    return members


_GAP = re.compile(r"[\s,;]*")
_WITH_REPEATS = json.JSONDecoder(parse_constant=_finite)
_STRICT = json.JSONDecoder(parse_constant=_finite, parse_float=_finite, object_pairs_hook=_unique)
