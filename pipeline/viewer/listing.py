"""Which of a run's groups a URL asks for, and in what order."""

import re
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Literal

import pandas as pd
from pydantic import BaseModel, Field, FiniteFloat, field_validator
from sqlalchemy import Connection

from rewardline._pipeline.analysis.evaluation.loading import REWARD
from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.common.json_values import to_json
from rewardline._pipeline.rollouts.dataset_rows import column
from rewardline._pipeline.store.db.connection import Database
from rewardline._pipeline.store.queries.evaluation import metadata_of
from rewardline._pipeline.store.queries.marks import marked_rollouts
from rewardline._pipeline.store.queries.viewer import (
    first_match,
    groups_with_text,
    prompt_ends,
    rewards_by_member,
)
from rewardline._pipeline.viewer.summaries import RunSummary

GROUPS_SHOWN = 50
SCANNED_AT_ONCE = 1024
SEARCH_SECONDS = 10
AROUND_A_MATCH = 60

# Each order's words, its column, and whether that ascends.
SORTS = {
    "newest": ("newest", "step", False),
    "oldest": ("oldest", "step", True),
    "lowest": ("lowest mean", "mean", True),
    "highest": ("highest mean", "mean", False),
    "worst": ("worst rollout", "low", True),
    "best": ("best rollout", "high", False),
    "spread": ("widest spread", "spread", False),
    "disputed": ("most disagreement", "disputed", False),
    "failed": ("most failures", "failed", False),
    "longest": ("longest", "words", False),
    "slowest": ("slowest", "slowest", False),
}
KINDS = {
    "failed": "with a failure",
    "masked": "with a masked rollout",
    "disputed": "with a disagreement",
    "flat": "flat",
    "marked": "with a mark",
    "scoring": "being scored",
}

RowId = Annotated[int, Field(ge=0, lt=2**63)]


class GroupFilter(BaseModel):
    """A URL's parameters. `component` is the one whose scores are shown, sorted and filtered."""

    run: str
    split: str | None = None
    step: str | None = None
    prompt: str | None = None
    component: str | None = None
    low: FiniteFloat | None = None
    high: FiniteFloat | None = None
    only: Literal[*KINDS] | None = None  # type: ignore[valid-type]
    kind: str | None = None
    metadata: str | None = None
    text: str | None = Field(None, max_length=500)
    within: Literal["rollouts", "evidence"] = "rollouts"
    sort: Literal[*SORTS] = "newest"  # type: ignore[valid-type]
    after: RowId | None = None
    """The list goes on from this group, which keeps its place while newer ones arrive."""
    back: bool = False

    @field_validator("step")
    @classmethod
    def _is_a_range(cls, step: str) -> str:
        ends = [each.strip() for each in step.split("-", 1)]
        if not all(each.isascii() and each.isdigit() and len(each) < 11 for each in ends):
            raise ValueError("should be a step such as 12, or a range such as 10-20")
        return "-".join(ends)

    @field_validator("metadata")
    @classmethod
    def _is_a_pair(cls, pair: str) -> str:
        if "=" not in pair:
            raise ValueError("should be KEY=VALUE, such as topic=algebra")
        return pair

    @property
    def scans(self) -> bool:
        """Whether it takes more than the numbers that are in memory."""
        return bool(self.text or self.metadata)

    def parameters(self, **changes: Any) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True, exclude={"after", "back"}) | changes

    def placed(self, groups: pd.DataFrame) -> pd.DataFrame:
        """Those of its split, steps and prompt."""
        if self.step:
            ends = [int(each) for each in self.step.split("-")]
            groups = groups[groups["step"].between(min(ends), max(ends))]
        for name, value in {"split": self.split, "prompt_id": self.prompt}.items():
            groups = groups if value is None else groups[groups[name] == value]
        return groups


@dataclass(frozen=True)
class Listing:
    groups: pd.DataFrame
    candidates: int
    """How many pass every filter but those of text and metadata."""
    after: int | None
    """Where the next page starts, if there may be one."""
    gave_up: bool


def find_groups(database: Database, summary: RunSummary, wanted: GroupFilter, most: int) -> Listing:
    groups = _ordered(summary, wanted)
    passes = _passes(database, summary, groups, wanted)
    candidates = int(passes.sum())
    if wanted.after is not None:
        here = groups["group"] == wanted.after
        passes &= (here.cumsum() > 0) & ~here
    groups = groups[passes]
    scanned, gave_up = len(groups), False
    found = groups
    if wanted.scans:
        ids, matching, scanned = groups["group"].tolist(), set[int](), 0
        give_up_at = time.monotonic() + SEARCH_SECONDS
        while scanned < len(ids) and len(matching) <= most and not gave_up:
            with database.read() as connection:
                matching |= _matching(connection, ids[scanned : scanned + SCANNED_AT_ONCE], wanted)
            scanned += SCANNED_AT_ONCE
            gave_up = scanned < len(ids) and time.monotonic() > give_up_at
        found = groups[groups["group"].isin(matching)]
    if len(found) > most:
        return Listing(found.iloc[:most], candidates, int(found["group"].iloc[most - 1]), False)
    return Listing(found, candidates, int(groups["group"].iloc[scanned - 1]) if gave_up else None, gave_up)


def _ordered(summary: RunSummary, wanted: GroupFilter) -> pd.DataFrame:
    groups = wanted.placed(summary.groups)
    if wanted.component not in (None, REWARD):
        if wanted.component not in summary.names and summary.names and not summary.unread:
            raise InputError(
                f"component: the run has no '{wanted.component}', only {', '.join(summary.names)}"
            )
        own = summary.of_component(wanted.component or "").reindex(groups.index)
        groups = groups.assign(**own[["mean", "low", "high"]], slowest=own["longest_work"])
    groups = groups.assign(
        spread=groups["high"] - groups["low"], words=groups["length"].fillna(groups["characters"])
    )
    _, key, ascending = SORTS[wanted.sort]
    keys = {key: ascending, "step": wanted.sort == "oldest", "group": True}
    groups = groups.sort_values(list(keys), ascending=list(keys.values()))
    return groups[::-1] if wanted.back else groups


def _passes(database: Database, summary: RunSummary, groups: pd.DataFrame, wanted: GroupFilter) -> pd.Series:
    passes = pd.Series(True, groups.index)
    if wanted.low is not None:
        passes &= groups["mean"] >= wanted.low
    if wanted.high is not None:
        passes &= groups["mean"] <= wanted.high
    if wanted.only == "failed" or wanted.kind:
        failures = summary.digest.failures
        for name, value in {"component": wanted.component, "kind": wanted.kind}.items():
            failures = failures if value is None else failures[failures[name] == value]
        passes &= groups.index.isin(failures["member"])
    if wanted.only == "marked":
        with database.read() as connection:
            passes &= groups["group"].isin({row.group_id for row in marked_rollouts(connection, wanted.run)})
    elif wanted.only == "scoring":
        passes &= groups["status"].isna()
    elif wanted.only:
        passes &= groups[wanted.only] > 0
    return passes


def _matching(connection: Connection, ids: list[int], wanted: GroupFilter) -> set[int]:
    if wanted.metadata:
        key, _, value = (each.strip() for each in wanted.metadata.partition("="))
        ids = [id for id, each in metadata_of(connection, ids).items() if _equals(column(each, key), value)]
    if wanted.text and ids:
        return groups_with_text(connection, ids, wanted.text, wanted.within == "evidence")
    return set(ids)


def _equals(value: Any, written: str) -> bool:
    """A list matches by any of its entries, as tags would."""
    if isinstance(value, list) and any(_equals(each, written) for each in value):
        return True
    if isinstance(value, str):
        return written == value
    with suppress(ArithmeticError):
        if type(value) in (int, float):
            return Decimal(written) == Decimal(str(value))
    return written in (to_json(value), str(value))  # as JSON or as Python writes it


def shown_rows(connection: Connection, wanted: GroupFilter, groups: pd.DataFrame) -> list[dict[str, Any]]:
    """With the end of each group's prompt, its rollouts' rewards, its marks, and what a search found."""
    prompts, rewards = prompt_ends(connection, groups["group"].tolist()), defaultdict(list)
    for member, _, reward in rewards_by_member(connection, groups.index.tolist()):
        rewards[member].append(reward)
    marks = Counter(row.group_id for row in marked_rollouts(connection, wanted.run))
    return [
        row
        | {"prompt": prompts[row["group"]], "rewards": rewards[member], "marks": marks[row["group"]]}
        | _match(connection, row["group"], wanted)
        for member, row in groups.to_dict("index").items()
        if row["group"] in prompts  # or it has just been pruned
    ]


def _match(connection: Connection, group_id: int, wanted: GroupFilter) -> dict[str, Any]:
    """The rollout and score to open, and the words around the match."""
    if not wanted.text or not (
        found := first_match(connection, group_id, wanted.text, wanted.within == "evidence")
    ):
        return {"position": None, "score": None, "match": None}
    at = re.search(re.escape(wanted.text), found.text, re.IGNORECASE)
    around = at and found.text[max(0, at.start() - AROUND_A_MATCH) : at.end() + AROUND_A_MATCH]
    return {"position": found.position, "score": found.component, "match": around}
