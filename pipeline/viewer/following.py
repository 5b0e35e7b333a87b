"""Keeping up with runs as they grow. Nothing is read unless a page asks, and no page waits long for it."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import pandas as pd

from rewardline._pipeline.analysis.evaluation.loading import RunFilter, load_run
from rewardline._pipeline.analysis.report.roles import roles_of
from rewardline._pipeline.analysis.report.warnings import Check, checks_of
from rewardline._pipeline.common.errors import RewardlineError
from rewardline._pipeline.store.db.connection import Database
from rewardline._pipeline.store.queries.viewer import listed_groups
from rewardline._pipeline.viewer.summaries import Digest, RunSummary, frame, read_digest

log = logging.getLogger("rewardline")

# Work is followed by a rest this many times as long, so that an open viewer leaves the store to the workers.
REST = 100
SUMMARY_REST = 25
LONGEST_REST_SECONDS = 10
PAGE_WAITS_SECONDS = 0.3
GROUPS_IN_A_PAGE = 2048
GROUPS_CHECKED = 5000  # of each split

_Kept = TypeVar("_Kept")


class Refreshed(Generic[_Kept]):
    """A value that a thread works out again when it is asked for. `work` yields it, perhaps in stages."""

    def __init__(
        self, work: Callable[[], Iterator[_Kept]], rest: float, longest_rest: float = math.inf
    ) -> None:
        self.value: _Kept | None = None
        self.trouble: str | None = None
        self._work, self._rest, self._longest_rest = work, rest, longest_rest
        self._due_at, self._lock = 0.0, threading.Lock()

    def get(self, patience: float) -> _Kept | None:
        with self._lock:
            if due := time.monotonic() >= self._due_at:
                self._due_at = math.inf
        if due:
            thread = threading.Thread(target=self._refresh, daemon=True)
            thread.start()
            thread.join(patience)
        return self.value

    def _refresh(self) -> None:
        started = time.monotonic()
        try:
            for value in self._work():
                self.value = value
            self.trouble = None
        except RewardlineError as error:
            self.trouble = str(error)
        except Exception as error:
            log.exception("the viewer could not read a run")
            self.trouble = f"the viewer failed with {type(error).__name__}; see its log"
        ended = time.monotonic()
        self._due_at = ended + min(self._rest * (ended - started), self._longest_rest)


@dataclass(frozen=True)
class Checked:
    checks: list[Check]
    groups: int
    of: RunSummary


class FollowedRun:
    def __init__(self, database: Database, name: str) -> None:
        self._database, self._name = database, name
        self._list_all_at = 0.0
        self.summary = Refreshed(self._summaries, SUMMARY_REST, LONGEST_REST_SECONDS)
        self.checked = Refreshed(self._checks, REST)

    def _summaries(self) -> Iterator[RunSummary]:
        """The newest groups come first, since a long run takes seconds to read."""
        old = self.summary.value
        listed = self._listed(old)
        if old and not old.unread and listed.equals(old.listed):
            return
        unread = listed[listed["status"].notna()][::-1]
        parts = [old.digest] if old else []
        unread = unread[~unread.index.isin(old.digest.outcomes.index)] if old else unread
        show_at = 0.0
        for start in range(0, max(1, len(unread)), GROUPS_IN_A_PAGE):
            with self._database.read() as connection:
                parts.append(read_digest(connection, unread.iloc[start : start + GROUPS_IN_A_PAGE]))
            if time.monotonic() > show_at or start + GROUPS_IN_A_PAGE >= len(unread):
                parts, show_at = [Digest.of(parts, listed.index)], time.monotonic() + 1
                yield RunSummary(listed, parts[0])

    def _listed(self, old: RunSummary | None) -> pd.DataFrame:
        """Mostly only the end is read again. The whole list shows what was pruned, or committed late."""
        started, first = time.monotonic(), 0
        if old and len(old.listed) and started < self._list_all_at:
            unfinished = old.listed.index[old.listed["status"].isna()]
            first = int(unfinished[0] if len(unfinished) else old.listed.index[-1])
        with self._database.read() as connection:
            fresh = frame(listed_groups(connection, self._name, first)).set_index("member").sort_index()
        if not (old and first):
            self._list_all_at = started + 2 * REST * (time.monotonic() - started)
            return fresh
        kept = old.listed.loc[: first - 1]
        key, same_step = ["split", "step", "name"], kept[kept["step"].isin(fresh["step"])]
        replaced = same_step.set_index(key).index.isin(fresh.set_index(key).index)
        return pd.concat([kept.drop(same_step.index[replaced]), fresh])

    def _checks(self) -> Iterator[Checked]:
        summary, old = self.summary.value, self.checked.value
        if (
            summary
            and not summary.unread
            and len(summary.digest.outcomes)
            and not (old and old.of is summary)
        ):
            with self._database.read() as connection:
                run = load_run(connection, RunFilter(self._name), GROUPS_CHECKED)
            yield Checked(checks_of(run, roles_of(run, None)), len(run.groups), summary)
