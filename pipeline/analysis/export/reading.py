"""The views' rows for a run, in pages and in a fixed order."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from rewardline._pipeline.common.sizes import in_parts
from rewardline._pipeline.store.db.connection import Database
from rewardline._pipeline.store.db.dialects import Record
from rewardline._pipeline.store.queries.export import (
    INPUT_COLUMNS,
    ROLLOUT_COLUMNS,
    ROW_KEY,
    SCORE_COLUMNS,
    ExportFilter,
    GroupSpan,
    Kinds,
    Page,
    exported_scores,
    group_keys,
    view_rows,
)

GROUPS_IN_A_PAGE = 256

_BESIDE_A_ROLLOUT: Kinds = {"score": float, "advantage": float, "error": str}


@dataclass(frozen=True)
class Export:
    database: Database
    run: str
    step: int | None
    split: str | None

    def rollouts(self) -> tuple[Kinds, Iterator[Page]]:
        """`rollout_rewards`, with each component's score, advantage and error, and `rollout_inputs`."""
        with self.database.read() as connection:
            names = exported_scores(connection, self._wanted)
        added = {f"{part}s.{name}": kind for name in names for part, kind in _BESIDE_A_ROLLOUT.items()}
        added |= INPUT_COLUMNS
        return ROLLOUT_COLUMNS | added, (self._widened(span, added) for span in self._spans())

    def scores(self) -> tuple[Kinds, Iterator[Page]]:
        return SCORE_COLUMNS, (self._page("component_scores", span, *SCORE_COLUMNS) for span in self._spans())

    def is_empty(self) -> bool:
        return next(self._spans(), None) is None

    def _widened(self, span: GroupSpan, added: Kinds) -> Page:
        rows = {
            _key(row): row | dict.fromkeys(added)
            for row in self._page("rollout_rewards", span, *ROLLOUT_COLUMNS)
        }
        for score in self._page(
            "component_scores", span, *ROW_KEY, "batch_id", "component", *_BESIDE_A_ROLLOUT
        ):
            row = rows.get(_key(score))
            # In a live run, the group may have been superseded between the two queries.
            if row and row["batch_id"] == score["batch_id"] and f"scores.{score['component']}" in added:
                row |= {f"{part}s.{score['component']}": score[part] for part in _BESIDE_A_ROLLOUT}
        for inputs in self._page("rollout_inputs", span, *ROW_KEY, "batch_id", *INPUT_COLUMNS):
            if (row := rows.get(_key(inputs))) and row["batch_id"] == inputs["batch_id"]:
                row |= inputs
        return list(rows.values())

    def _page(self, view: str, span: GroupSpan, *columns: str) -> Page:
        with self.database.read() as connection:
            return view_rows(connection, self._wanted, view, span, columns)

    def _spans(self) -> Iterator[GroupSpan]:
        last = None
        while True:
            with self.database.read() as connection:
                keys = group_keys(connection, self._wanted, last, GROUPS_IN_A_PAGE)
            if not keys:
                return
            for (split, step), alike in groupby(_distinct(keys), key=lambda each: (each.split, each.step)):
                for part in in_parts(alike, lambda each: each.bytes):
                    yield split, step, [each.name for each in part]
            last = keys[-1]

    @property
    def _wanted(self) -> ExportFilter:
        return ExportFilter(self.run, self.step, self.split)


def _distinct(found: Sequence[Record]) -> Iterable[Record]:
    """A superseded group has the key of its successor."""
    return {each[:3]: each for each in found}.values()


def _key(row: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(row[name] for name in ROW_KEY)
