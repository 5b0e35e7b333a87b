"""The arguments of `allocate`, checked."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from os import PathLike, fspath
from typing import Any

from pydantic import TypeAdapter

from rewardline._pipeline.allocation.checks import Floats, array
from rewardline._pipeline.allocation.encoder import DEFAULT_MODEL
from rewardline._pipeline.allocation.solver import Limits, checked_limits
from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.common.validation import checked_argument
from rewardline._pipeline.rollouts.text import prompt_text
from rewardline._pipeline.rollouts.types import Content
from rewardline._pipeline.scoring.groups import LARGEST_GROUP, LONGEST_NAME, CheckedContent, Group, Identifier
from rewardline._pipeline.store.rows.rollouts import default_prompt_id

PREDICTORS = ("counts", "gp")
NO_HISTORY = "the history could not be read in {:g} s"
LARGEST_BUDGET = 10_000_000
LONGEST_TEXT = 4000  # more than an encoder reads

AnyPrompt = Content | int | Group | Mapping[str, Any]
_IDENTIFIER: TypeAdapter[str] = TypeAdapter(Identifier)
_OPTIONAL_IDENTIFIER: TypeAdapter[str | None] = TypeAdapter(Identifier | None)
_CONTENT: TypeAdapter[Content] = TypeAdapter(CheckedContent)


@dataclass(frozen=True)
class Prompt:
    ids: tuple[str, ...]
    """Where its history may be: a bare string is an id, or else a text whose id is its hash."""
    text: str | None


@dataclass(frozen=True)
class Request:
    prompts: list[Prompt]
    limits: Limits
    success: str
    warm_up: str | None
    embeddings: str | Mapping[Any, Any] | Floats | None
    """A model's name, vectors by prompt, or a row for each of `prompts`. None means counts alone."""


def checked_request(
    prompts: list[Prompt],
    budget: Any,
    lower: Any,
    upper: Any,
    success: Any,
    objective: Any,
    warm_up: Any,
    predictor: Any,
    embeddings: Any,
) -> Request:
    limits = checked_limits(len(prompts), budget, lower, upper, objective)
    if min(limits.upper, limits.budget) > LARGEST_GROUP:
        raise InputError(f"upper: should be at most {LARGEST_GROUP}, the size of the largest group")
    if limits.budget > LARGEST_BUDGET:
        raise InputError(f"budget: should be at most {LARGEST_BUDGET}; allocate for fewer prompts at a time")
    return Request(
        prompts,
        limits,
        checked_argument("success", _IDENTIFIER, success),
        None if warm_up is None else checked_argument("warm_up", _IDENTIFIER, warm_up),
        _checked_embeddings(predictor, embeddings, len(prompts)),
    )


def checked_prompts(prompts: Any) -> list[Prompt]:
    if isinstance(prompts, str | bytes | Mapping | Set) or not isinstance(prompts, Iterable):
        raise InputError("allocate takes a list of prompts, or of their ids")
    return [checked_prompt(f"prompts[{index}]", each) for index, each in enumerate(prompts)]


def checked_prompt(place: str, given: Any) -> Prompt:
    if isinstance(given, Group):
        given = vars(given)
    if isinstance(given, Mapping):
        return _of_row(place, given)
    if isinstance(given, str):
        text = checked_argument(place, _CONTENT, given)
        as_id = [text] if 0 < len(text) <= LONGEST_NAME else []
        return Prompt((*as_id, default_prompt_id(text)), text_to_embed(text))
    if isinstance(given, list | tuple) or getattr(given, "ndim", 0) > 0:
        messages = checked_argument(place, _CONTENT, given)
        return Prompt((default_prompt_id(messages),), text_to_embed(messages))
    return Prompt((checked_argument(place, _IDENTIFIER, given),), None)


def text_to_embed(prompt: Content) -> str:
    """Of a chat, the last user turn: a system prompt that all share would crowd it out."""
    if not isinstance(prompt, str):
        prompt = [turn for turn in prompt if turn["role"] == "user"][-1:] or prompt
    return prompt_text(prompt)[:LONGEST_TEXT]


def _of_row(place: str, row: Mapping[str, Any]) -> Prompt:
    name = checked_argument(f"{place}: prompt_id", _OPTIONAL_IDENTIFIER, row.get("prompt_id"))
    if row.get("prompt") is None:
        if name is None:
            raise InputError(f"{place}: needs `prompt` or `prompt_id`")
        return Prompt((name,), None)
    prompt = checked_argument(f"{place}: prompt", _CONTENT, row["prompt"])
    return Prompt((name or default_prompt_id(prompt),), text_to_embed(prompt))


def _checked_embeddings(predictor: Any, embeddings: Any, prompts: int) -> Any:
    if predictor is not None and predictor not in PREDICTORS:
        raise InputError(f"predictor: should be {' or '.join(PREDICTORS)}")
    if embeddings is None:
        return DEFAULT_MODEL if predictor == "gp" else None
    if predictor == "counts":
        raise InputError("embeddings: only the predictor gp uses them")
    if isinstance(embeddings, str | PathLike):
        return fspath(embeddings)
    if isinstance(embeddings, Mapping):
        return embeddings
    rows = array("embeddings", embeddings, dimensions=2)
    if len(rows) != prompts:
        raise InputError(
            f"embeddings: has {len(rows)} rows for {prompts} prompts; "
            "for a whole dataset, give a mapping from each prompt's id to its vector"
        )
    return rows
