"""Users' reward functions: finding them, calling them, and reading what they return."""

import inspect
import math
import numbers
from collections.abc import Awaitable, Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from typing import Any

from rewardline._pipeline.common.json_values import (
    LONGEST_INTEGER_BITS,
    shortened,
    to_json,
    to_jsonable,
)
from rewardline._pipeline.rollouts.function_imports import UnusableFunction, import_function
from rewardline._pipeline.rollouts.function_sources import FunctionSource
from rewardline._pipeline.rollouts.reasoning import Marks
from rewardline._pipeline.rollouts.templates import GROUP_VARIABLES, PLURALS, VARIABLES
from rewardline._pipeline.rollouts.text import group_variables, variables
from rewardline._pipeline.rollouts.turns import turn_texts, turns_of
from rewardline._pipeline.rollouts.types import Failure, Outcome, Rollout, View

LONGEST_VALUE = 8000

_ADDED_BY_SCOPE = {"group": GROUP_VARIABLES, "turn": frozenset(["turns", "results"])}
_NO_SHARED_PROMPT = Failure(
    "invalid", "it takes `prompt`, but the group's rollouts have their own; take `prompts`"
)


@dataclass(frozen=True)
class LoadedRule:
    call: Callable[[list[Rollout]], list[Outcome] | Awaitable[list[Outcome]]]
    is_async: bool = False


@cache
def load_function(source: FunctionSource) -> "UserFunction":
    if not callable(function := import_function(source)):
        raise UnusableFunction(f"`{source.target.rpartition(':')[2]}` is not a function")
    return UserFunction(function)


class UserFunction:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._parameters = inspect.signature(self.function).parameters
        self._is_async = any(map(inspect.iscoroutinefunction, [self.function, type(self.function).__call__]))

    def as_rule(
        self, view: View, marks: Marks, scope: str = "rollout", with_scores: bool = False
    ) -> LoadedRule:
        self._check_parameters(scope, with_scores)
        whole_group = scope == "group"

        async def awaited(returned: Awaitable[Any], count: int) -> list[Outcome]:
            return _outcomes(await returned, count, scope)

        def call(rollouts: list[Rollout]) -> list[Outcome] | Awaitable[list[Outcome]]:
            each = [variables(rollout, view, marks) for rollout in rollouts]
            offered = _of_a_group(each) if whole_group else each[0]
            if scope == "turn":
                offered["turns"] = turn_texts(rollouts[0], view, marks)
                offered["results"] = [turn.results for turn in turns_of(rollouts[0].completion)]
            if whole_group and "prompt" in self._parameters and "prompt" not in offered:
                return [Outcome(_NO_SHARED_PROMPT)] * len(rollouts)
            if with_scores:
                offered["scores"] = _score_lists(rollouts) if whole_group else rollouts[0].scores
            returned = self._call(offered)
            if inspect.isawaitable(returned):
                return awaited(returned, len(rollouts))
            return _outcomes(returned, len(rollouts), scope)

        return LoadedRule(call, self._is_async)

    def _check_parameters(self, scope: str, with_scores: bool) -> None:
        offered = VARIABLES.union(_ADDED_BY_SCOPE.get(scope, ()), ["scores"] if with_scores else [])
        for name, parameter in self._parameters.items():
            if parameter.default is not parameter.empty or parameter.kind in (
                parameter.VAR_KEYWORD,
                parameter.VAR_POSITIONAL,
            ):
                continue
            if name == "scores" and not with_scores:
                raise UnusableFunction("it takes `scores`, so its component should say which it `needs`")
            if name not in offered or parameter.kind == parameter.POSITIONAL_ONLY:
                raise UnusableFunction(
                    f"nothing fills its parameter `{name}`; it may name {', '.join(sorted(offered))}"
                )

    def _call(self, offered: dict[str, Any]) -> Any:
        if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in self._parameters.values()):
            offered = {name: value for name, value in offered.items() if name in self._parameters}
        return self.function(**deepcopy(offered))  # siblings share these, and a function may change them


def _of_a_group(each: list[dict[str, Any]]) -> dict[str, Any]:
    offered = group_variables(each)
    return offered | {name: offered[plural] for name, plural in PLURALS.items()}


def _score_lists(rollouts: list[Rollout]) -> dict[str, list[float | None]]:
    each = [rollout.scores or {} for rollout in rollouts]
    return {name: [scores[name] for scores in each] for name in each[0]}


def _outcomes(returned: Any, count: int, scope: str) -> list[Outcome]:
    if scope == "turn":
        if isinstance(returned, Mapping):
            return [Outcome({str(key): _by_turn(value) for key, value in returned.items()})]
        return [Outcome(_by_turn(returned))]
    if scope == "rollout":
        return [_outcome(returned)]
    results = returned.tolist() if hasattr(returned, "tolist") else returned
    if not isinstance(results, list | tuple):
        problem = f"under `scope: group` it should return a list, not a {type(results).__name__}"
    elif len(results) != count:
        problem = f"it returned {len(results)} results for {count} rollouts"
    else:
        return [_outcome(result) for result in results]
    return [Outcome(Failure("invalid", problem))] * count


def _outcome(result: Any) -> Outcome:
    if isinstance(result, Mapping):
        return Outcome({str(key): _value(value) for key, value in result.items()})
    value = _value(result)
    if value is None or isinstance(value, int | float):
        return Outcome(value)
    return Outcome(Failure("invalid", f"the score should be a finite number, not {value!r:.200}"))


def _by_turn(value: Any) -> Any:
    """Entry by entry, so that a list of any length stays whole, and a NaN in it does not become null."""
    listed = value.tolist() if hasattr(value, "tolist") else value
    return [_value(each) for each in listed] if isinstance(listed, list | tuple) else _value(listed)


def _value(value: Any) -> Any:
    """Only built-in types leave the child: the worker cannot import the user's classes."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, int) and value.bit_length() > LONGEST_INTEGER_BITS:
        return f"an integer of {value.bit_length()} bits"
    if isinstance(value, int):
        return value if isinstance(value, bool) else int(value)
    if isinstance(value, numbers.Real | Decimal):
        # NaN travels as text: as null it would pass for "does not apply".
        return float(value) if math.isfinite(value) else str(value)
    try:
        value = to_jsonable(value)
    except ValueError:
        value = repr(value)
    text = value if isinstance(value, str) else to_json(value)
    return value if len(text) <= LONGEST_VALUE else shortened(text, LONGEST_VALUE)
