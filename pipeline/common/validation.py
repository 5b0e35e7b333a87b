"""Pydantic's findings in users' words. Values are left out, since one may be a pasted key."""

from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.common.json_values import to_jsonable

KeyPath = Sequence[str | int]


def dotted(path: KeyPath) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path).lstrip(".")


def cause(error: ErrorDetails) -> str:
    match error["type"]:
        case "missing":
            return "is required"
        case "extra_forbidden":
            return "unknown key"
        case "model_type" | "dict_type" | "model_attributes_type":
            return "should be a mapping of keys to values"
        case "too_short" | "string_too_short":
            return "should not be empty"
    return error["msg"].removeprefix("Value error, ").removeprefix("Input ").removeprefix("String ")


def checked_argument(name: str, kind: TypeAdapter[Any], value: Any) -> Any:
    try:
        return kind.validate_python(to_jsonable(value))
    except ValidationError as error:
        raise InputError(f"{name}: {cause(error.errors()[0])}") from None
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None
