"""Checked groups, kept on disk: any input is read once and checked whole, and none of it stays in memory."""

import pickle
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, overload

from rewardline._pipeline.common.errors import RewardlineError
from rewardline._pipeline.common.json_values import content_hash, sanitize_text
from rewardline._pipeline.config.routes import Routes
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.scoring.groups import CheckedGroup, check_placed, id_used_twice

_SCHEMA = """
PRAGMA journal_mode = OFF;
CREATE TABLE batches (
    number INTEGER PRIMARY KEY, step, split, groups, rollouts, scores, id, UNIQUE (step, split)
);
CREATE TABLE groups (
    position INTEGER PRIMARY KEY, batch, ordinal, rollouts, id, place, pickled,
    UNIQUE (batch, id), UNIQUE (batch, ordinal)
);
"""
_COUNT_IN = """
INSERT INTO batches (step, split, groups, rollouts, scores) VALUES (?, ?, 1, ?, ?)
ON CONFLICT (step, split) DO UPDATE
SET groups = groups + 1, rollouts = rollouts + excluded.rollouts, scores = scores + excluded.scores
RETURNING number, groups - 1
"""


class Spool:
    """Groups of one step and split form a batch, wherever they stand in the input."""

    def __init__(self) -> None:
        self.groups = self.scores = 0
        # With no name, SQLite unlinks its file at once, so not even `kill -9` leaves it behind.
        self._database = sqlite3.connect("")
        with on_disk():
            self._database.executescript(_SCHEMA)

    def close(self) -> None:
        self._database.close()

    def fill(
        self, placed: Iterable[tuple[str, Any]], rubrics: Mapping[str, Rubric], routes: Routes | None = None
    ) -> None:
        """Check groups, each given with the place by which an error should name it."""
        with on_disk():
            for place, given in placed:
                group = check_placed(place, given, {}, rubrics, routes)
                # The same each time, so that scoring a file again in its run supersedes, and does not double.
                group.id = group.id or content_hash([self.groups, group.prompt, group.completions])[:16]
                self.add(place, group, rubrics[group.rubric])
            self._database.commit()

    def placed(self) -> Iterator[tuple[str, CheckedGroup]]:
        """Each group with its place, in the order of the input."""
        for place, pickled in self.rows("SELECT place, pickled FROM groups ORDER BY position"):
            yield place, pickle.loads(pickled)

    def batches(self) -> Iterator["SpooledBatch"]:
        """Older steps first."""
        for row in self.rows("SELECT number, groups, rollouts, scores FROM batches ORDER BY step, split"):
            yield SpooledBatch(self, *row)

    def name(self, batch: "SpooledBatch", batch_id: str) -> None:
        """Note the id under which the store has taken a batch."""
        with on_disk():
            self._database.execute("UPDATE batches SET id = ? WHERE number = ?", (batch_id, batch.number))

    def batch_ids(self) -> Iterator[str]:
        return (batch_id for (batch_id,) in self.rows("SELECT id FROM batches ORDER BY step, split"))

    def pages(self, rollouts: int) -> Iterator[list[tuple[str, int]]]:
        """Each group's batch id and ordinal, in the input's order and pages of about this many rollouts."""
        page, size = [], 0
        for batch_id, ordinal, in_group in self.rows(
            "SELECT (SELECT id FROM batches WHERE number = batch), ordinal, rollouts FROM groups "
            "ORDER BY position"
        ):
            page.append((batch_id, ordinal))
            if (size := size + in_group) >= rollouts:
                yield page
                page, size = [], 0
        if page:
            yield page

    def rows(self, query: str, *parameters: Any) -> Iterator[Any]:
        with on_disk():
            cursor = self._database.execute(query, parameters)
            # Not `yield from`, which would close the cursor of a database that is already closed.
            while row := cursor.fetchone():
                yield row

    def add(self, place: str, group: CheckedGroup, rubric: Rubric) -> None:
        """One that is checked, and has its id."""
        rollouts = len(group.completions)
        scores = sum(1 if component.whole_group else rollouts for component in rubric.components.values())
        [(batch, ordinal)] = self._database.execute(_COUNT_IN, (group.step, group.split, rollouts, scores))
        row = (self.groups, batch, ordinal, rollouts, group.id, sanitize_text(place), pickle.dumps(group))
        try:
            self._database.execute("INSERT INTO groups VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        except sqlite3.IntegrityError:
            [(first,)] = self.rows("SELECT place FROM groups WHERE batch = ? AND id = ?", batch, group.id)
            raise id_used_twice(group, place, first) from None
        self.groups += 1
        self.scores += scores


@dataclass
class SpooledBatch(Sequence[CheckedGroup]):
    """One batch, read from disk as it is asked for."""

    spool: Spool
    number: int
    groups: int
    rollouts: int
    scores: int
    last_slice_at: int = 0

    def __len__(self) -> int:
        return self.groups

    def __iter__(self) -> Iterator[CheckedGroup]:
        return self._between(0, self.groups)

    @overload
    def __getitem__(self, index: int) -> CheckedGroup: ...
    @overload
    def __getitem__(self, index: slice) -> list[CheckedGroup]: ...
    def __getitem__(self, index: int | slice) -> CheckedGroup | list[CheckedGroup]:
        ordinals = range(self.groups)[index]
        if isinstance(ordinals, int):
            return next(self._between(ordinals, ordinals + 1))
        if ordinals.step != 1:
            return [self[ordinal] for ordinal in ordinals]
        self.last_slice_at = ordinals.start
        return list(self._between(ordinals.start, ordinals.stop))

    def _between(self, start: int, stop: int) -> Iterator[CheckedGroup]:
        query = "SELECT pickled FROM groups WHERE batch = ? AND ordinal >= ? AND ordinal < ? ORDER BY ordinal"
        return (pickle.loads(pickled) for (pickled,) in self.spool.rows(query, self.number, start, stop))


@contextmanager
def on_disk() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise RewardlineError(
            f"cannot keep a temporary copy of the input: {error}; "
            "set TMPDIR to a folder with room for it, uncompressed"
        ) from None
