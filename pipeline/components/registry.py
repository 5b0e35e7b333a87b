"""Finds a component type by its name: a file of this folder, or an installed package's entry point."""

import pkgutil
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import PlainSerializer, PlainValidator, SerializationInfo

from rewardline._pipeline.common.errors import first_line
from rewardline._pipeline.components.base import Component, Rule

ENTRY_POINTS = "rewardline.components"


@cache
def built_in_types() -> dict[str, type[Component]]:
    modules = [
        import_module(f"{__package__}.{each.name}")
        for each in pkgutil.iter_modules([str(Path(__file__).parent)])
    ]
    return {
        name: each for module in modules for each in list(vars(module).values()) if (name := _name_of(each))
    }


def _name_of(candidate: Any) -> str | None:
    if not (isinstance(candidate, type) and issubclass(candidate, Component)):
        return None
    return next(iter(get_args(candidate.model_fields["type"].annotation)), None)


@cache
def component_type(name: str) -> type[Component]:
    if name in built_in_types():
        return built_in_types()[name]
    installed = entry_points(group=ENTRY_POINTS)
    if name not in installed.names:
        known = ", ".join(map(repr, sorted({*built_in_types(), *installed.names})))
        raise ValueError(f"unknown type '{name}'; choose from {known}")
    target = installed[name].value
    try:
        found: type[Component] = installed[name].load()
    except Exception as error:
        raise ValueError(f"importing {target} raised {type(error).__name__}: {first_line(error)}") from None
    if _name_of(found) != name or not issubclass(found, Rule):
        raise ValueError(f'{target} should be a rewardline.components.Rule with `type: Literal["{name}"]`')
    return found


def _component(given: Any) -> Component:
    if isinstance(given, Component):
        return given
    if not isinstance(given, Mapping):
        raise ValueError("should be a mapping of keys to values")
    if "type" not in given:
        raise ValueError("needs a `type`")
    return component_type(str(given["type"])).model_validate(given)


def _dumped(component: Component, info: SerializationInfo) -> dict[str, Any]:
    return component.model_dump(mode=info.mode)


AnyComponent = Annotated[Component, PlainValidator(_component), PlainSerializer(_dumped)]
