import re
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
)

from rewardline._pipeline.common.validation import KeyPath


class Section(BaseModel):
    """A part of the configuration file. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_serializer(mode="wrap")
    def _without_added_defaults(self, handler: SerializerFunctionWrapHandler) -> Any:
        dumped = handler(self)
        for key, field in type(self).model_fields.items():
            if field.json_schema_extra == _ADDED and getattr(self, key) == field.default:
                dumped.pop(key, None)
        return dumped


_ADDED: dict[str, Any] = {"added": True}


def added(default: Any, **constraints: Any) -> Any:
    """Declares a key that a released section lacks. At its default it is left out of dumps.

    So a rubric that does not use it keeps its hash, and older workers can still read it.
    """
    return Field(default, json_schema_extra=_ADDED, **constraints)


class KeyProblem(ValueError):
    """A fault that a section finds in one of the keys below it."""

    def __init__(self, path: KeyPath, message: str) -> None:
        super().__init__(message)
        self.path = path


def _name(name: str) -> str:
    # Dots separate a component from its outputs, and a queue from its model.
    if not re.fullmatch(r"\w[\w-]*", name):
        raise ValueError("a name may hold only letters, digits, _ and -")
    return name


def _regex(pattern: str) -> str:
    if re.search("[\a\b\f\v]", pattern):
        raise ValueError(
            "YAML has turned a \\b or \\f into a control character; put the pattern in single quotes"
        )
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"is not a valid regular expression: {error}") from None
    return pattern


Name = Annotated[str, AfterValidator(_name)]
Regex = Annotated[str, AfterValidator(_regex)]
Seconds = Annotated[float, Field(gt=0, le=7 * 86400)]
Factor = Annotated[float, Field(ge=-1e12, le=1e12)]
