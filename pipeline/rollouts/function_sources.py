"""A function's code, read once, so that a later edit cannot reach just some of the processes that run it."""

import ast
import inspect
import io
import linecache
import marshal
import site
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from hashlib import sha256
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any, NamedTuple, Self

INLINE = "<inline>"
"""Stands in the place of a file, for a function that was given as an object."""
MOST_MODULES = 200


class SourceFile(NamedTuple):
    module: str
    """Empty if it is only there to be quoted in tracebacks."""
    path: str
    code: bytes


@dataclass(frozen=True)
class FunctionSource:
    folder: Path
    target: str = ""
    """Empty for a rule that is no function of the file's."""
    code: bytes | None = field(default=None, compare=False, repr=False)
    """Its file, or its pickle. None if there is no such file, and empty for a module."""
    files: tuple[SourceFile, ...] = field(default=(), compare=False, repr=False)
    """The user's own modules that it imports."""
    roots: tuple[str, ...] = field(default=(), compare=False)
    """Where its imports are looked for first."""
    version: str = ""

    @property
    def is_inline(self) -> bool:
        return self.target.startswith(f"{INLINE}:")

    def brief(self) -> Self:
        """Enough for a process that has loaded it before."""
        return replace(self, code=None, files=(), roots=())


def file_of(target: str, folder: Path) -> Path | None:
    place = target.rpartition(":")[0]
    return folder / Path(place).expanduser() if place.endswith(".py") else None


def read_function(target: str, folder: Path) -> FunctionSource:
    """It runs none of the code."""
    place, _, attribute = target.rpartition(":")
    roots = [folder]
    if file := file_of(target, folder):
        code, roots = _read(file), [file.parent]
        files = _with_imports(_imports(code or b"", ""), roots)
    else:
        if not (found := _find(place, roots)) and (root := _root_of(place.partition(".")[0])):
            roots.append(root)
            found = _find(place, roots)
        if found and is_installed(found.path):
            code, files, roots = b"", [found], [folder]
        else:
            code, files = b"", _with_imports(_with_parents(place), roots)
    version = "" if code is None else _version(attribute.encode() + b"\0" + code, files)
    return FunctionSource(folder, target, code, tuple(files), tuple(map(str, roots)), version)


def pickle_function(function: Callable[..., Any], folder: Path) -> FunctionSource:
    """With the values of the variables that it uses, as they are now."""
    import cloudpickle

    own = getattr(inspect.unwrap(getattr(function, "func", function)), "__module__", None)
    used: set[str] = set()
    quoted: set[str] = set()

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if inspect.iscode(value):  # cloudpickle would drop its file's name, which a crash should tell
                quoted.add(value.co_filename)
                return marshal.loads, (marshal.dumps(value),)
            module = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
            if isinstance(module, str) and (module != own or not _is_definition(value)):
                used.add(module)
            return super().reducer_override(value)

    # By reference, a worker would import what its file holds now, which may not be this function.
    by_value = _is_users(own) and own not in cloudpickle.list_registry_pickle_by_value()
    if by_value:
        cloudpickle.register_pickle_by_value(sys.modules[str(own)])
    try:
        Pickler(pickled := io.BytesIO()).dump(function)
        repeatable = cloudpickle.dumps(function)
    finally:
        if by_value:
            cloudpickle.unregister_pickle_by_value(sys.modules[str(own)])
    users = sorted(filter(_is_users, used))
    homes = [root for module in users if (root := _root_of(module.partition(".")[0]))]
    files = _with_imports([each for module in users for each in _with_parents(module)], homes)
    version = _version(repeatable, files)
    files += [
        SourceFile("", each, "".join(linecache.getlines(each)).encode(errors="replace")) for each in quoted
    ]
    roots = tuple(str(Path(each).absolute()) for each in sys.path if not is_installed(each))
    return FunctionSource(folder, f"{INLINE}:v{version}", pickled.getvalue(), tuple(files), roots, version)


def is_installed(path: str) -> bool:
    """Whether it is part of Python or of a library."""
    return f"{path}/".startswith(_library_folders())


@cache
def _library_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return tuple(f"{each}/" for each in folders)


def _is_definition(value: Any) -> bool:
    return inspect.isfunction(value) or inspect.isclass(value)


def _is_users(module: str | None) -> bool:
    if not module or module.partition(".")[0] in ("__main__", "rewardline"):
        return False
    file = getattr(sys.modules.get(module), "__file__", None)
    return bool(file and not is_installed(file))


def _version(code: bytes, files: Iterable[SourceFile]) -> str:
    """No path is part of it, so copies on several machines agree."""
    digest = sha256(code)
    for each in sorted(files):
        digest.update(each.module.encode() + sha256(each.code).digest())
    return digest.hexdigest()[:12]


def _read(file: Path) -> bytes | None:
    with suppress(OSError):
        return file.read_bytes() if file.is_file() else None
    return None


def _find(module: str, roots: Iterable[Path]) -> SourceFile | None:
    stem = module.replace(".", "/")
    for file in (root / name for root in roots for name in (f"{stem}/__init__.py", f"{stem}.py")):
        if (code := _read(file)) is not None:
            return SourceFile(module, str(file), code)
    return None


def _root_of(package: str) -> Path | None:
    """The folder from which this process would import a top-level name."""
    with suppress(ImportError, ValueError):
        spec = find_spec(package)
        if spec and (places := spec.submodule_search_locations or (spec.has_location and [str(spec.origin)])):
            return Path(str(next(iter(places)))).absolute().parent
    return None


def _with_imports(modules: Iterable[str], roots: list[Path]) -> list[SourceFile]:
    wanted, found = list(dict.fromkeys(modules)), []
    for module in wanted:
        if module.partition(".")[0] != "rewardline" and (file := _find(module, roots)):
            found.append(file)
            if len(found) == MOST_MODULES:
                break
            package = module if file.path.endswith("/__init__.py") else module.rpartition(".")[0]
            wanted += [each for each in dict.fromkeys(_imports(file.code, package)) if each not in wanted]
    return found


def _imports(code: bytes, package: str) -> Iterator[str]:
    """Also those inside functions. A file that is not Python has none, and fails when it is loaded."""
    with suppress(SyntaxError, ValueError, RecursionError):
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.Import):
                yield from (each for alias in node.names for each in _with_parents(alias.name))
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    base = resolve_name("." * node.level + (node.module or ""), package)
                    yield from (
                        each for alias in node.names for each in _with_parents(f"{base}.{alias.name}")
                    )


def _with_parents(module: str) -> list[str]:
    parts = module.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
