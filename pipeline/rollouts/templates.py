"""Templates and expressions, run in Jinja's sandbox. Rollout text enters only as a value."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, cast

from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined, UndefinedError, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from rewardline._pipeline.common.errors import first_line
from rewardline._pipeline.common.json_values import to_jsonable

VARIABLES = frozenset(
    ["prompt", "completion", "messages", "reference", "metadata", "extra", "length", "step", "split"]
)
# Under `scope: group` these become lists. The other variables are the group's own.
PLURALS = {"completion": "completions", "messages": "messages", "extra": "extras", "length": "lengths"}
GROUP_VARIABLES = frozenset(PLURALS.get(name, name) for name in VARIABLES) | {"prompts"}


class ExpressionError(Exception):
    """A template or expression cannot be evaluated for this rollout."""


class ScoreAbsent(Exception):
    """An expression used a component that has no score. Its argument is the component's name."""


class _Sandbox(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        # `metadata.items` is the user's key, not dict's method.
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)


def _printable(value: Any) -> Any:
    if value is None:
        raise UndefinedError("a value that it prints is null")
    return value


_sandbox = _Sandbox(undefined=StrictUndefined, finalize=_printable)
_sandbox.globals.update(min=min, max=max, abs=abs)
_sandbox.policies["json.dumps_kwargs"] = {"ensure_ascii": False}
_template = lru_cache(1024)(_sandbox.from_string)


@lru_cache(1024)
def _expression(source: str) -> Callable[..., Any]:
    return _sandbox.compile_expression(source, undefined_to_none=False)


@lru_cache(1024)
def template_names(source: str) -> frozenset[str]:
    """The names that a template reads. Raises ValueError if it is malformed."""
    try:
        _template(source)
        return frozenset(meta.find_undeclared_variables(_sandbox.parse(source)))
    except TemplateSyntaxError as error:
        raise ValueError(f"is not a valid template: {error.message}") from None


def names_in_order(source: str) -> list[str]:
    """Those of a template, each time that it reads one."""
    return [name.name for name in _sandbox.parse(source).find_all(nodes.Name)]


@lru_cache(1024)
def expression_names(source: str) -> frozenset[str]:
    """The names that an expression reads, each also as `name.key` where it takes an attribute."""
    try:
        _expression(source)
    except TemplateSyntaxError as error:
        hint = "; write it without {{ }}" if "{{" in source else ""
        raise ValueError(f"is not a valid expression: {error.message}{hint}") from None
    tree = _sandbox.parse("{{ " + source + " }}")
    names = {name.name for name in tree.find_all(nodes.Name)}
    attributes = {
        f"{access.node.name}.{access.attr}"
        for access in tree.find_all(nodes.Getattr)
        if isinstance(access.node, nodes.Name)
    }
    return frozenset((names - _sandbox.globals.keys()) | attributes)


def absent_score(component: str) -> Undefined:
    """A stand-in that raises ScoreAbsent only if the expression really uses it."""
    return StrictUndefined(hint=component, exc=cast(Any, ScoreAbsent))


def nested(scores: Mapping[str, Any]) -> dict[str, Any]:
    """Scores as expressions see them: `name.key` becomes an attribute of `name`."""
    names: dict[str, Any] = {}
    for component, score in scores.items():
        name, _, key = component.partition(".")
        if key:
            names.setdefault(name, {})[key] = score
        else:
            names[name] = score
    return names


def evaluate(source: str, names: Mapping[str, Any]) -> Any:
    try:
        value = _expression(source)(names)
        if isinstance(value, Undefined):
            bool(value)  # raises, naming what is missing
    except ScoreAbsent:
        raise
    except Exception as error:
        raise ExpressionError(first_line(error)) from None
    return value


def evaluate_to_json(source: str, names: Mapping[str, Any]) -> Any:
    try:
        return to_jsonable(evaluate(source, names))
    except (ValueError, UndefinedError) as error:  # the second for one within a list or an object
        raise ExpressionError(first_line(error)) from None


def render(source: str, names: Mapping[str, Any]) -> str:
    try:
        return _template(source).render(names)
    except Exception as error:
        raise ExpressionError(first_line(error)) from None
