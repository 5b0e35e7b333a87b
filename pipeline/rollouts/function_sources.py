"""A function's code, read once, so that a later edit cannot reach just some of the processes that run it."""

import ast
import site
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from hashlib import sha256
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import NamedTuple, Self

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
    imports: tuple[str, ...] = field(default=(), compare=False)
    """Modules that a pickle has copied. They are imported too, for what that does to libraries."""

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
    version = "" if code is None else version_of(attribute.encode() + b"\0" + code, files)
    return FunctionSource(folder, target, code, tuple(files), tuple(map(str, roots)), version)


def files_of_modules(modules: list[str]) -> list[SourceFile]:
    """Of modules that this process has imported, and of those that they import."""
    homes = [root for module in modules if (root := _root_of(module.partition(".")[0]))]
    return _with_imports([each for module in modules for each in _with_parents(module)], homes)


def is_installed(path: str) -> bool:
    """Whether it is part of Python or of a library."""
    return f"{path}/".startswith(_library_folders())


@cache
def _library_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return tuple(f"{each}/" for each in folders)


def version_of(code: bytes, files: Iterable[SourceFile]) -> str:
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
