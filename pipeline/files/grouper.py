"""Rollouts that come one to a line and in any order, gathered into groups on disk."""

import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.common.json_values import content_hash
from rewardline._pipeline.files.spool import on_disk
from rewardline._pipeline.scoring.groups import LARGEST_GROUP, CheckedGroup

_SCHEMA = """
PRAGMA journal_mode = OFF;
CREATE TABLE groups (number INTEGER PRIMARY KEY, key UNIQUE, size, first);
CREATE TABLE rows (number INTEGER PRIMARY KEY, of_group, position, line, pickled);
CREATE INDEX in_order ON rows (of_group, position, line);
"""
_JOIN = """
INSERT INTO groups (key, size, first) VALUES (?, 1, (SELECT coalesce(max(number), 0) + 1 FROM rows))
ON CONFLICT (key) DO UPDATE SET size = size + 1 RETURNING number, size, first
"""
_SHARED = ("prompt", "reference", "rubric", "prompt_id", "metadata")


class RolloutRow(NamedTuple):
    place: str
    position: float | None
    single: CheckedGroup
    """A group of this one rollout, with the row's other columns as its `extra`."""

    @property
    def others(self) -> dict[str, Any]:
        return (self.single.extras or [None])[0] or {}


class RolloutGrouper:
    """Without ids, the rollouts of one step, split, prompt and reference are a group.

    Where each has a prompt of its own, `prompt_id` stands for the prompt.
    """

    def __init__(self) -> None:
        self._varying: set[str] = set()
        self._database = sqlite3.connect("")
        with on_disk():
            self._database.executescript(_SCHEMA)

    def close(self) -> None:
        self._database.close()

    def fill(self, rows: Iterable[RolloutRow]) -> None:
        with on_disk():
            for row in rows:
                one = row.single
                task = one.prompt_id if one.prompts else one.prompt
                key = content_hash([one.step, one.split, one.id or [task, one.reference, one.rubric]])
                [(group, size, first)] = self._database.execute(_JOIN, (key,))
                if size > LARGEST_GROUP:
                    raise InputError(f"{row.place}: its group has more than {LARGEST_GROUP} rollouts")
                if size > 1:
                    [(pickled,)] = self._database.execute(
                        "SELECT pickled FROM rows WHERE number = ?", (first,)
                    )
                    self._compare(pickle.loads(pickled), row)
                values = group, row.position, int(row.place.rpartition(":")[2]), pickle.dumps(row)
                self._database.execute("INSERT INTO rows VALUES (NULL, ?, ?, ?, ?)", values)

    def groups(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """In the order of their first lines."""
        for pickled in self._by_group("pickled"):
            rows: list[RolloutRow] = [pickle.loads(each) for each in pickled]
            singles, first = [row.single for row in rows], rows[0]
            lengths = [length for one in singles for length in one.lengths or []]
            given = dict.fromkeys(name for one in singles for name in one.scores)
            shared = {key: value for key, value in first.others.items() if key not in self._varying}
            group = vars(first.single) | {
                "prompts": first.single.prompts and [one.prompt for one in singles],
                "completions": [one.completions[0] for one in singles],
                "lengths": lengths if len(lengths) == len(rows) else None,
                "extras": [row.others for row in rows],
                "scores": {name: [one.scores.get(name, [None])[0] for one in singles] for name in given},
                "metadata": shared | first.single.metadata,
            }
            yield first.place, group

    def lines(self) -> Iterator[list[int]]:
        """For each of `groups`, the line of each rollout."""
        return self._by_group("line")

    def _by_group(self, column: str) -> Iterator[list[Any]]:
        with on_disk():
            rows = self._database.execute(
                f"SELECT of_group, {column} FROM rows ORDER BY of_group, position, line"
            )
            for _, group in groupby(rows, key=lambda row: row[0]):
                yield [value for _, value in group]

    def _compare(self, first: RolloutRow, row: RolloutRow) -> None:
        for field in _SHARED:
            if field == "prompt" and row.single.prompts:
                continue
            if getattr(first.single, field) != getattr(row.single, field):
                advice = "name the column of the groups' ids with --column id=NAME"
                raise InputError(
                    f"{row.place}: {field}: differs from {first.place}, in the same group; {advice}"
                )
        ours, theirs = row.others, first.others
        self._varying.update(key for key in ours.keys() | theirs.keys() if ours.get(key) != theirs.get(key))
