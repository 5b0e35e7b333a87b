"""The scores that come with a group, brought into the form in which they are stored."""

import math
from typing import Any

from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.common.validation import dotted


def given_score(value: Any) -> Any:
    by_turn = isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1
    return [_turns_number(each, turn) for turn, each in enumerate(value, 1)] if by_turn else _number(value)


def _turns_number(value: Any, turn: int) -> float | str | None:
    try:
        return _number(value)
    except ValueError as error:
        raise ValueError(f"turn {turn}: {error}") from None


def _number(value: Any) -> float | str | None:
    if value is None:
        return None
    try:
        number = float(value)
    except OverflowError:
        number = math.inf
    except (TypeError, ValueError, RuntimeError):  # the last from a tensor of several numbers
        raise ValueError("should be a number or null") from None
    # JSON has no NaN, and null would pass for "does not apply". As text it is scored as a failure.
    return number if math.isfinite(number) else str(number)


def require_one_number_each(name: str, scores: list[Any]) -> None:
    """For a score that is not given by turn. The rows of a column vector are unwrapped in place."""
    for at, score in enumerate(scores):
        if isinstance(score, list):
            if len(score) != 1:
                raise InputError(
                    f"{dotted(['scores', name, at])}: should be a number or null; "
                    "a list is for a `given` component with `scope: turn`"
                )
            scores[at] = score[0]
