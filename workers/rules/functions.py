"""Users' reward functions: finding them, calling them, and reading what they return."""

import importlib
import inspect
import math
import numbers
import sys
from collections.abc import Callable, Mapping
from copy import deepcopy
from decimal import Decimal
from functools import cache
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from rewardline._pipeline.common.json_values import (
    LONGEST_INTEGER_BITS,
    content_hash,
    shortened,
    to_json,
    to_jsonable,
)
from rewardline._pipeline.components.base import Function
from rewardline._pipeline.rollouts.templates import PLURALS, VARIABLES
from rewardline._pipeline.rollouts.text import group_variables, variables
from rewardline._pipeline.rollouts.types import Failure, Outcome, Rollout

LONGEST_VALUE = 8000


class UnusableFunction(Exception):
    pass


class UserFunction:
    def __init__(self, target: str, folder: Path, source: bytes | None) -> None:
        place, _, attribute = target.rpartition(":")
        module = _file_module(file, source) if (file := file_of(target, folder)) else _module(place, folder)
        try:
            self._function: Callable[..., Any] = attrgetter(attribute)(module)
        except AttributeError:
            raise UnusableFunction(f"{place} defines no `{attribute}`") from None
        if not callable(self._function):
            raise UnusableFunction(f"`{attribute}` is not a function")
        self._parameters = inspect.signature(self._function).parameters
        self.is_async = any(map(inspect.iscoroutinefunction, [self._function, type(self._function).__call__]))

    def check_parameters(self, whole_group: bool) -> None:
        offered = VARIABLES | set(PLURALS.values() if whole_group else [])
        for name, parameter in self._parameters.items():
            if parameter.default is not parameter.empty or parameter.kind in (
                parameter.VAR_KEYWORD,
                parameter.VAR_POSITIONAL,
            ):
                continue
            if name not in offered or parameter.kind == parameter.POSITIONAL_ONLY:
                raise UnusableFunction(
                    f"nothing fills its parameter `{name}`; it may name {', '.join(sorted(offered))}"
                )

    def call(self, rule: Function, rollouts: list[Rollout]) -> Any:
        each = [variables(rollout, rule.view, rule.marks) for rollout in rollouts]
        offered = group_variables(each) if rule.whole_group else each[0]
        if rule.whole_group:
            offered |= {name: offered[plural] for name, plural in PLURALS.items()}
        if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in self._parameters.values()):
            offered = {name: value for name, value in offered.items() if name in self._parameters}
        return self._function(**deepcopy(offered))  # siblings share these, and a function may change them


def outcomes_of(rule: Function, returned: Any, count: int) -> list[Outcome]:
    if not rule.whole_group:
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


def file_of(target: str, folder: Path) -> Path | None:
    place = target.rpartition(":")[0]
    return folder / Path(place).expanduser() if place.endswith(".py") else None


def _module(name: str, folder: Path) -> ModuleType:
    sys.path.insert(0, str(folder))
    return importlib.import_module(name)


@cache
def _file_module(path: Path, source: bytes | None) -> ModuleType:
    if source is None:
        raise UnusableFunction(f"there is no readable file {path}")
    sys.path.insert(0, str(path.parent))  # for the files that it imports in turn
    module = ModuleType(f"{path.stem}_{content_hash(str(path))[:8]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(source, path, "exec"), vars(module))
    return module
