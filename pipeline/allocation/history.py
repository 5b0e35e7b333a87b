"""Prompts' recent results, from the store.

Only the prompts in question are read, and of each only its latest groups are summed, so the rest of a long
run costs nothing. Failures, superseded groups and replaced rollouts are left out.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection

from rewardline._pipeline.allocation.rates import REMEMBERED, Counts, Visits
from rewardline._pipeline.allocation.request import text_to_embed
from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.store.db.connection import Database
from rewardline._pipeline.store.queries.history import (
    latest_prompt_ids,
    prompts_of,
    recent_results,
    score_names,
)
from rewardline._pipeline.store.queries.status import has_run

NEIGHBOURS = 1536
"""How many of the latest prompts a Gaussian process learns from. Its time grows with the cube."""
GROUPS_SEARCHED_FOR_NEIGHBOURS = 8 * NEIGHBOURS
PROMPTS_IN_A_QUERY = 1000


@dataclass(frozen=True)
class Query:
    run: str
    success: str
    prompt_ids: Sequence[str]
    warm_up: str | None = None
    neighbours: bool = False
    texts: bool = False

    @property
    def runs(self) -> list[str]:
        """Newest first."""
        return [self.run] if self.warm_up in (None, self.run) else [self.run, str(self.warm_up)]


@dataclass(frozen=True)
class History:
    """By prompt id, for prompts that have results."""

    visits: Mapping[str, Visits] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)


def read_history(database: Database, query: Query) -> History:
    with database.read() as connection:
        if query.warm_up not in (None, query.run) and not has_run(connection, str(query.warm_up)):
            raise InputError(f"warm_up: the store has no run '{query.warm_up}'")
        wanted = {*query.prompt_ids, *(_latest_prompts(connection, query.runs) if query.neighbours else [])}
        results: dict[str, list[Counts]] = defaultdict(list)
        last_group: dict[str, int] = {}
        for run in query.runs:
            for prompt_id, group_id, counts in _results(connection, run, query.success, sorted(wanted)):
                results[prompt_id].append(counts)
                last_group.setdefault(prompt_id, group_id)
        texts = _texts(connection, last_group.values()) if query.texts else {}
    return History(dict(results), texts)


def scores_on_record(database: Database, runs: Sequence[str]) -> set[str]:
    with database.read() as connection:
        return score_names(connection, runs)


def require_score(success: str, known: Collection[str]) -> None:
    """A misspelt name would pass for a run with no history."""
    if success not in known:
        raise InputError(f"success: no rubric has the component '{success}', only {', '.join(sorted(known))}")


def _results(
    connection: Connection, run: str, success: str, prompt_ids: Sequence[str]
) -> Iterator[tuple[str, int, Counts]]:
    """Each prompt's steps, newest first, with the id of one of their groups."""
    for start in range(0, len(prompt_ids), PROMPTS_IN_A_QUERY):
        page = prompt_ids[start : start + PROMPTS_IN_A_QUERY]
        rows = recent_results(connection, run, success, page, REMEMBERED)
        for prompt_id, group_id, successes, valid, other in rows:
            if other is not None:
                raise InputError(
                    f"success: '{success}' should score 0 or 1, but gave {other:g} in run '{run}'; "
                    "name a component that says only right or wrong"
                )
            yield prompt_id, group_id, Counts(successes, valid)


def _latest_prompts(connection: Connection, runs: Sequence[str]) -> list[str]:
    latest = [
        prompt_id
        for run in runs
        for prompt_id in latest_prompt_ids(connection, run, GROUPS_SEARCHED_FOR_NEIGHBOURS)
    ]
    return list(dict.fromkeys(latest))[:NEIGHBOURS]


def _texts(connection: Connection, group_ids: Collection[int]) -> dict[str, str]:
    rows = prompts_of(connection, group_ids)
    return {prompt_id: text_to_embed(messages or text) for prompt_id, text, messages in rows}
