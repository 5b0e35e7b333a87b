"""Reads the checks that a reference names. Nothing is drawn at random, skipped or assumed."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

from rewardline._pipeline.components.instructions import ifeval, open_instruct, tulu
from rewardline._pipeline.components.instructions.counting import RELATIONS
from rewardline._pipeline.components.instructions.language import is_known
from rewardline._pipeline.rollouts.decoding import BadReference, decoded

CHECKS = ifeval.CHECKS | open_instruct.CHECKS | tulu.CHECKS

_COUNTS = ("N", "small_n", "frequency", "let_frequency", "capital_frequency")
_POSITIONS = ("n", "m", "i", "nth_paragraph")
_LISTS = ("keywords", "keyword_list", "forbidden_words", "options")


def read_checks(reference: Any) -> list[tuple[str, Callable[[str], bool]]]:
    named = _named(reference)
    if not named:
        raise BadReference("the reference lists no instruction")
    return [(name, _bound(name, arguments)) for name, arguments in named]


def _named(reference: Any) -> list[tuple[Any, Any]]:
    match given := decoded(reference):
        case [*entries]:
            return [pair for entry in entries for pair in _named(entry)]
        case {"instruction_id_list": names} | {"instruction_id": names}:
            names, arguments = decoded(names), decoded(given.get("kwargs"))
            if isinstance(names, str):
                names, arguments = [names], arguments if isinstance(arguments, list) else [arguments]
            if isinstance(names, list) and arguments is None:
                arguments = [None] * len(names)
            if isinstance(names, list) and isinstance(arguments, list) and len(names) == len(arguments):
                return list(zip(names, arguments, strict=True))
            raise BadReference("the reference should have a list of ids, and one entry of `kwargs` for each")
        case {"func_name": name, **others}:
            return [(name, others)]
    raise BadReference(f"the reference should have `instruction_id_list` and `kwargs`, not {reference!r:.80}")


@cache
def parameters(name: str) -> list[str]:
    return list(inspect.signature(CHECKS[name]).parameters)[1:]


def _bound(name: Any, given: Any) -> Callable[[str], bool]:
    if not (isinstance(name, str) and name in CHECKS):
        raise BadReference(f"the instruction {name!r:.80} is unknown")
    given = {} if given is None else decoded(given)
    if not isinstance(given, Mapping):
        raise BadReference(f"the arguments of {name} should be a mapping, not {given!r:.80}")
    # In a table, each row has every check's arguments, with nulls.
    given = {key: value for key, value in given.items() if value is not None}
    for key in sorted(given.keys() ^ set(parameters(name)), key=str):
        raise BadReference(f"{name} {'takes no' if key in given else 'needs'} `{key}`")
    arguments = {key: _argument(key, value) for key, value in given.items()}
    for key, value in arguments.items():
        if value is None:
            raise BadReference(f"{name} cannot have {given[key]!r:.80} as `{key}`")
    for position, count in ("nth_paragraph", "num_paragraphs"), ("i", "N"), ("n_start", "n_end"):
        if position in arguments and arguments[position] > arguments[count]:
            raise BadReference(f"{name} has `{position}` beyond `{count}`, so no reply can follow it")
    return partial(CHECKS[name], **arguments)


def _argument(key: str, value: Any) -> Any:
    """None if it is not what this key holds."""
    if key in _COUNTS + _POSITIONS or key.startswith(("num_", "n_")):
        # A column with nulls turns 3 into 3.0.
        is_whole = type(value) is int or (isinstance(value, float) and value.is_integer())
        return int(value) if is_whole and value >= (key in _POSITIONS) else None
    if key in _LISTS:
        is_texts = isinstance(value, list) and all(isinstance(each, str) and each.strip() for each in value)
        return value if is_texts and value else None
    if isinstance(value, list) and len(value) == 1:  # open-instruct draws some words as a list of one
        [value] = value
    if not (isinstance(value, str) and (text := value.strip())):
        return None
    if key.endswith(("relation", "quantifier")):
        return text if text in RELATIONS else None
    match key:
        case "language":
            return text if is_known(text) else None
        case "letter":
            return text if len(text) == 1 else None
        case "phrase":
            return text if len(text.split()) > 2 else None
        case "prompt_to_repeat":
            return value  # positions in it count its spaces
    return text
