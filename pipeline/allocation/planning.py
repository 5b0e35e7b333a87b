"""From a request and its prompts' history to a count for each."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rewardline._pipeline.allocation.checks import Floats, array
from rewardline._pipeline.allocation.encoder import embed
from rewardline._pipeline.allocation.history import NEIGHBOURS, History, Query
from rewardline._pipeline.allocation.neighbours import from_neighbours
from rewardline._pipeline.allocation.rates import estimate
from rewardline._pipeline.allocation.request import Prompt, Request, checked_prompt
from rewardline._pipeline.allocation.solver import solve
from rewardline._pipeline.common.errors import InputError

HistoryReader = Callable[[Query], History]
MOST_TO_LEARN_FROM = NEIGHBOURS + 512


@dataclass(frozen=True)
class Plan:
    """Each list runs parallel to the prompts."""

    rollouts: list[int]
    success_rates: list[float]
    seen: list[bool]


def plan(run: str, request: Request, read: HistoryReader) -> Plan:
    asked = list(dict.fromkeys(name for prompt in request.prompts for name in prompt.ids))
    embeddings = request.embeddings
    neighbours, texts = isinstance(embeddings, str | Mapping), isinstance(embeddings, str)
    history = read(Query(run, request.success, asked, request.warm_up, neighbours, texts))
    if not request.prompts:
        return Plan([], [], [])

    ids = [
        next((name for name in each.ids if name in history.visits), each.ids[-1]) for each in request.prompts
    ]
    prompts = dict(zip(ids, request.prompts, strict=True))
    everyone = list(dict.fromkeys([*ids, *history.visits]))
    visits = [history.visits.get(name, []) for name in everyone]
    estimates = dict(zip(everyone, estimate(visits), strict=True))

    vectors = _vectors(embeddings, ids, prompts, history) if embeddings is not None else {}
    seen = [name for name in everyone if name in vectors and name in history.visits][:MOST_TO_LEARN_FROM]
    unseen = [name for name in prompts if name not in history.visits]
    if seen and unseen:
        points = array("embeddings", [vectors[name] for name in seen + unseen], dimensions=2)
        known = np.array([estimates[name] for name in seen])
        estimates.update(
            zip(unseen, from_neighbours(points[len(seen) :], points[: len(seen)], known), strict=True)
        )

    rates, variances = np.array([estimates[name] for name in ids]).T
    return Plan(solve(variances, request.limits), rates.tolist(), [name in history.visits for name in ids])


def _vectors(
    embeddings: str | Mapping[Any, Any] | Floats,
    ids: Sequence[str],
    prompts: Mapping[str, Prompt],
    history: History,
) -> dict[str, Floats]:
    """By id: for the prompts, and for those others in the history that have one."""
    if isinstance(embeddings, str):
        return _embedded(embeddings, prompts, history)
    if not isinstance(embeddings, Mapping):
        return dict(zip(ids, embeddings, strict=True))
    keys = {name: key for key in embeddings for name in checked_prompt("embeddings: a key", key).ids}
    keys |= {name: keys[each.ids[0]] for name, each in prompts.items() if each.ids[0] in keys}
    if absent := [index for index, name in enumerate(ids) if name not in keys]:
        raise InputError(
            f"embeddings: has no vector for prompts[{absent[0]}]; its key should be the prompt's id"
        )
    wanted = [name for name in {*ids, *history.visits} if name in keys]
    return {name: array("embeddings: each value", embeddings[keys[name]]) for name in wanted}


def _embedded(model: str, prompts: Mapping[str, Prompt], history: History) -> dict[str, Floats]:
    unseen = {name: each.text for name, each in prompts.items() if name not in history.visits}
    if nameless := [name for name, text in unseen.items() if text is None]:
        raise InputError(f"prompts: '{nameless[0]}' has no history, so its `prompt` is needed, to embed it")
    if not unseen:
        return {}
    texts = history.texts | {name: str(text) for name, text in unseen.items()}
    return dict(zip(texts, embed(model, list(texts.values())), strict=True))
