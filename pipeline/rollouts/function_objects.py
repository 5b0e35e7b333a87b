"""A function that was given as an object, copied so that workers get the scores that its caller would."""

import dis
import functools
import inspect
import io
import linecache
import marshal
import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

import cloudpickle

from rewardline._pipeline.common.errors import first_line
from rewardline._pipeline.common.logs import warn_once
from rewardline._pipeline.rollouts.function_sources import (
    INLINE,
    FunctionSource,
    SourceFile,
    files_of_modules,
    is_installed,
    version_of,
)

LARGEST_WITH_MODULES = 64 * 2**20

_CACHED = type(functools.cache(print))
_CLASS_ID = re.compile("[0-9a-f]{32}")


class _Copy(NamedTuple):
    pickled: bytes
    repeatable: bytes
    modules: set[str]
    """The user's own that it uses."""
    quoted: set[str]
    late_imports: set[str]


def pickle_function(function: Callable[..., Any], folder: Path) -> FunctionSource:
    """With the values of the variables that it uses, as they are now, also those of the user's modules."""
    own = getattr(inspect.unwrap(getattr(function, "func", function)), "__module__", None)
    copied = {str(own)} if _is_users(own) else set()
    copy = _copy(function, own, copied)
    modules = sorted(copy.modules)
    try:
        whole = copy
        while whole.modules - copied:
            copied |= whole.modules
            whole = _copy(function, own, copied)
            if len(whole.pickled) > len(copy.pickled) + LARGEST_WITH_MODULES:
                raise ValueError(f"they hold over {LARGEST_WITH_MODULES >> 20} MiB")
        # Such an import would give a second module, whose classes are not those of the copy.
        if late := [
            name for name in whole.late_imports for each in modules if f".{name}." in f".{each}." or not name
        ]:
            raise ValueError(f"{min(late) or 'their package'} is imported inside a function")
        copy = whole
    except Exception as error:  # a value's own `__reduce__` may raise anything
        warn_once(
            f"a function uses {', '.join(modules)}, whose variables cannot be copied ({first_line(error)}), "
            "so workers import them from their files, without what this process has changed in them"
        )
    files = files_of_modules(modules)
    version = version_of(copy.repeatable, files)
    files += [
        SourceFile("", each, "".join(linecache.getlines(each)).encode(errors="replace"))
        for each in copy.quoted
    ]
    roots = tuple(str(Path(each).absolute()) for each in sys.path if not is_installed(each))
    imports = tuple(each for each in modules if each != own)
    return FunctionSource(folder, f"{INLINE}:v{version}", copy.pickled, tuple(files), roots, version, imports)


def _copy(function: Callable[..., Any], own: str | None, by_value: Collection[str]) -> _Copy:
    used: set[str] = set()
    quoted: set[str] = set()
    late: set[str] = set()

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            module = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
            if isinstance(module, str) and (module != own or not _is_definition(value)):
                used.add(module)
            if isinstance(value, _CACHED) and (module == "__main__" or module in by_value):
                return _cached, (value.__wrapped__, value.cache_parameters())
            return super().reducer_override(value)

    class ForWorkers(Pickler):
        def reducer_override(self, value: Any) -> Any:
            if inspect.iscode(value):  # cloudpickle would drop its file's name, which a crash should tell
                quoted.add(value.co_filename)
                late.update(_imported_by(value))
                return marshal.loads, (marshal.dumps(value),)
            return super().reducer_override(value)

    class Repeatable(Pickler):
        """Without what differs in each process: the order of sets, and the ids that classes are given."""

        def persistent_id(self, value: Any) -> str | None:
            if type(value) in (set, frozenset) and all(type(each) is str for each in value):
                return repr(sorted(value))
            return None

        def reducer_override(self, value: Any) -> Any:
            reduced = super().reducer_override(value)
            if not (inspect.isclass(value) and isinstance(reduced, tuple)):
                return reduced
            kept = (each for each in reduced[1] if not (isinstance(each, str) and _CLASS_ID.fullmatch(each)))
            return reduced[0], tuple(kept), *reduced[2:]

    # By reference, a worker would import what the files hold now, which may not be this function.
    with ExitStack() as stack:
        for name in set(by_value) - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        ForWorkers(pickled := io.BytesIO()).dump(function)
        Repeatable(repeatable := io.BytesIO()).dump(function)
    return _Copy(pickled.getvalue(), repeatable.getvalue(), set(filter(_is_users, used)), quoted, late)


def _imported_by(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "IMPORT_NAME")
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _imported_by(inner)


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _is_definition(value: Any) -> bool:
    return inspect.isfunction(value) or inspect.isclass(value) or isinstance(value, _CACHED)


def _is_users(module: str | None) -> bool:
    if not module or module.partition(".")[0] in ("__main__", "rewardline"):
        return False
    file = getattr(sys.modules.get(module), "__file__", None)
    return bool(file and not is_installed(file))
