"""From a YAML file to a Config, or to a message that names the line, the key and the cause."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from rewardline._pipeline.common.errors import ConfigError, first_line
from rewardline._pipeline.common.sections import KeyProblem, Section
from rewardline._pipeline.common.validation import KeyPath, cause, dotted
from rewardline._pipeline.config.bounded_yaml import LARGEST_CONFIG, BoundedLoader, Refused
from rewardline._pipeline.config.file import Config, Sections, located
from rewardline._pipeline.config.recipes import recipe_text

ConfigSource = str | os.PathLike[str] | Mapping[str, Any]

LONGEST_KEY_PATH = 2000
MOST_PROBLEMS_SHOWN = 5


def load_config(source: ConfigSource) -> Config:
    if isinstance(source, Mapping):
        return _from_mapping(dict(source))
    path = Path(source)
    kind, _, recipe = str(source).partition(":")
    try:
        content = recipe_text(recipe).encode() if kind == "recipe" else _read(path)
        loader = BoundedLoader(content)
        root = loader.get_single_node()
        if root is None:
            raise ConfigError(f"{path}: the file is empty; it needs `rubrics`")
        lines = _key_lines(str(path), root)
        document = loader.construct_document(root)
    except ConfigError:
        raise
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except Refused as error:
        raise ConfigError(f"{path}:{error.line}: {error}") from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        line, advice = (f":{mark.line + 1}", _advice(mark)) if mark else ("", "")
        raise ConfigError(f"{path}{line}: not valid YAML: {error.problem}{advice}") from None
    except yaml.reader.ReaderError as error:
        number = content.count(b"\n", 0, error.position) + 1
        raise ConfigError(f"{path}:{number}: not UTF-8; save it as UTF-8 text") from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise ConfigError(f"{path}: not valid YAML: {first_line(error)}") from None
    return _validated(document, str(path), path.resolve().parent, lines)


def _from_mapping(document: dict[str, Any]) -> Config:
    """A function that is given as an object is pickled now, so that later changes do not reach it."""
    folder, functions, inline = Path.cwd(), document.get("functions"), {}
    for name, function in functions.items() if isinstance(functions, Mapping) else ():
        if callable(function):
            from rewardline._pipeline.rollouts.function_objects import pickle_function

            try:
                inline[name] = pickle_function(function, folder)
            except Exception as error:
                advice = "make that value inside the function, or give the function as my_rewards.py:name"
                problem = f"it uses a value that cannot be sent to a worker ({first_line(error)}); {advice}"
                raise ConfigError(located("config", {}, ["functions", name], problem)) from None
            document["functions"] = {**document["functions"], name: inline[name].target}
    return replace(_validated(document, "config", folder, {}), sources=inline)


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        content = file.read(LARGEST_CONFIG + 1)
    if len(content) > LARGEST_CONFIG:
        raise ConfigError(f"{path}: is larger than {LARGEST_CONFIG >> 20} MiB, the limit for a config")
    return content


def _advice(mark: yaml.Mark) -> str:
    """For the characters that an editor does not show."""
    text = mark.buffer or ""
    if text.startswith("\t", mark.pointer):
        return "; use spaces, not tabs"
    if (found := text.rfind(":\xa0", 0, mark.pointer)) >= 0:
        line = text.count("\n", 0, found) + 1
        return f"; line {line} has a no-break space after its colon"
    return ""


def _key_lines(source: str, root: yaml.Node) -> dict[str, int]:
    lines: dict[str, int] = {}
    pending: list[tuple[KeyPath, yaml.Node]] = [([], root)]
    for path, node in pending:
        if isinstance(node, yaml.SequenceNode):
            pending += [([*path, index], item) for index, item in enumerate(node.value)]
        elif isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                name, line = dotted([*path, str(key.value)]), key.start_mark.line + 1
                if len(name) > LONGEST_KEY_PATH:
                    raise ConfigError(
                        f"{source}:{line}: the path to this key is over {LONGEST_KEY_PATH} characters"
                    )
                if name in lines:
                    raise ConfigError(f"{source}:{line}: {name}: is already given on line {lines[name]}")
                lines[name] = line
                pending.append(([*path, str(key.value)], value))
    return lines


def _validated(document: Any, source: str, folder: Path, lines: dict[str, int]) -> Config:
    if isinstance(document, dict):
        # A heading with all its entries commented out.
        document = {key: value for key, value in document.items() if value is not None}
    try:
        return Config(Sections.model_validate(document), source, folder, lines)
    except ValidationError as error:
        found = [each for each in error.errors() if each["type"] != "default_factory_not_called"]
        problems = [located(source, lines, *_explained(each)) for each in found[:MOST_PROBLEMS_SHOWN]]
        raise ConfigError("\n".join(problems)) from None


def _explained(error: ErrorDetails) -> tuple[KeyPath, str]:
    path = [key for key in error["loc"] if key != "[key]"]
    if isinstance(problem := error.get("ctx", {}).get("error"), KeyProblem):
        path += problem.path
    if error["type"] == "extra_forbidden":
        known = {key for section in _subclasses(Section) for key in section.model_fields}
        if path[-1] not in known and (close := get_close_matches(str(path[-1]), known, 1, 0.7)):
            return path, f"unknown key; did you mean `{close[0]}`?"
    return path, cause(error)


def _subclasses(section: type[Section]) -> Iterator[type[Section]]:
    for subclass in section.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)
