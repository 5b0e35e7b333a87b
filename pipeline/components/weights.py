"""A component's `weight`: a number, or an expression of `step`."""

from functools import lru_cache
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, TypeAdapter, ValidationError

from rewardline._pipeline.common.sections import Factor
from rewardline._pipeline.rollouts.templates import ExpressionError, evaluate, expression_names

_FACTOR: TypeAdapter[float] = TypeAdapter(Factor, config={"allow_inf_nan": False})


@lru_cache(1024)
def weight_at(source: str, step: int) -> float:
    try:
        return _FACTOR.validate_python(evaluate(source, {"step": step}))
    except ValidationError:
        raise ExpressionError(f"at step {step}, `{source}` is not a number from -1e12 to 1e12") from None
    except ExpressionError as error:
        raise ExpressionError(f"at step {step}, `{source}` fails: {error}") from None


def _weight(given: Any) -> float | str:
    if not (isinstance(given, str) and "step" in given):
        return _FACTOR.validate_python(given)
    if others := {name.partition(".")[0] for name in expression_names(given)} - {"step"}:
        raise ValueError(f"it can use only `step`, not '{min(others)}'; for more, give the rubric a `reward`")
    try:
        weight_at(given, 0)
    except ExpressionError as error:
        raise ValueError(str(error)) from None
    return given


def _dumped(weight: float | str) -> float | str:
    return weight if isinstance(weight, str) else float(weight)


Weight = Annotated[float | str, PlainValidator(_weight), PlainSerializer(_dumped)]
