"""Importing a function from the code that was read for it, whatever its files hold by now."""

import importlib
import linecache
import pickle
import sys
from functools import cache
from importlib.abc import SourceLoader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from rewardline._pipeline.common.json_values import content_hash
from rewardline._pipeline.rollouts.function_sources import FunctionSource, SourceFile, file_of


class UnusableFunction(Exception):
    pass


class _ReadModule(SourceLoader):
    def __init__(self, file: SourceFile) -> None:
        self._file = file

    def get_filename(self, fullname: str) -> str:
        return self._file.path

    def get_data(self, path: str) -> bytes:
        """Also asked for a package's data files."""
        return self._file.code if path == self._file.path else Path(path).read_bytes()

    def get_resource_reader(self, fullname: str) -> Any:
        return importlib.machinery.SourceFileLoader(fullname, self._file.path).get_resource_reader(fullname)


class _ReadModules(dict[str, SourceFile]):
    """A finder, in front of the one that reads the disk."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        file = self.get(name)
        return spec_from_file_location(name, file.path, loader=_ReadModule(file)) if file else None


@cache
def _finder() -> _ReadModules:
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder := _ReadModules())
    return finder


def import_function(source: FunctionSource) -> Any:
    sys.path[:0] = [root for root in source.roots if root not in sys.path[: len(source.roots)]]
    for each in source.files:
        _quote_in_tracebacks(each.path, each.code)
        _finder()[each.module] = each
    if source.is_inline:
        for name in source.imports:
            if name in _finder():
                importlib.import_module(name)
        return pickle.loads(source.code or b"")
    place, _, attribute = source.target.rpartition(":")
    file = file_of(source.target, source.folder)
    module = _file_module(file, source.code) if file else importlib.import_module(place)
    try:
        return attrgetter(attribute)(module)
    except AttributeError:
        raise UnusableFunction(f"{place} defines no `{attribute}`") from None


def _quote_in_tracebacks(path: str, code: bytes) -> None:
    lines = [line.decode(errors="replace") for line in code.splitlines(keepends=True)]
    linecache.cache[path] = len(code), None, lines, path  # with no time, it is never read again


@cache
def _file_module(path: Path, code: bytes | None) -> ModuleType:
    if code is None:
        raise UnusableFunction(f"there is no readable file {path}")
    _quote_in_tracebacks(str(path), code)
    module = ModuleType(f"{path.stem}_{content_hash(str(path))[:8]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(code, path, "exec"), vars(module))
    return module
