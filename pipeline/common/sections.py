import re
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    SerializerFunctionWrapHandler,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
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


def or_say(message: str) -> WrapValidator:
    """One message in place of a complaint from each branch of a union."""

    def validate(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError as error:
            ours = [found["ctx"]["error"] for found in error.errors() if found["type"] == "value_error"]
            raise ValueError(str(ours[0]) if ours else message) from None

    return WrapValidator(validate)


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Name = Annotated[str, AfterValidator(_name)]
Regex = Annotated[str, AfterValidator(_regex)]
Seconds = Annotated[float, Field(gt=0, le=7 * 86400)]
Factor = Annotated[float, Field(ge=-1e12, le=1e12)]
Names = Annotated[list[Name], BeforeValidator(_listed), Field(min_length=1)]


def _params(params: dict[str, JsonValue]) -> dict[str, JsonValue]:
    if reserved := params.keys() & {"model", "messages", "stream", "n"}:
        raise KeyProblem(
            [min(reserved)],
            "is set by rewardline; for several replies, use `samples`"
            if "n" in reserved
            else "is set by rewardline",
        )
    if of_sdk := params.keys() & {"api_key", "extra_body", "extra_headers"}:
        raise KeyProblem([min(of_sdk)], "is an SDK's argument; `params` are the request's own fields")
    return params


Params = Annotated[dict[str, JsonValue], AfterValidator(_params)]
"""Fields of a request to a model."""
