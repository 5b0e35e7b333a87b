"""The views' rows for a run, in pages and in a fixed order."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.common.sizes import in_parts
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.store.db.connection import Database
from rewardline._pipeline.store.db.dialects import Record
from rewardline._pipeline.store.queries.export import (
    INPUT_COLUMNS,
    MARK_COLUMN,
    ROLLOUT_COLUMNS,
    ROW_KEY,
    SCORE_COLUMNS,
    TURN_COLUMNS,
    ExportFilter,
    GroupSpan,
    Kinds,
    Page,
    exported_rubrics,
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
        rubrics = self._rubrics()
        names = sorted({name for rubric in rubrics for name in rubric.weights})
        added = {f"{part}s.{name}": kind for name in names for part, kind in _BESIDE_A_ROLLOUT.items()}
        added |= INPUT_COLUMNS | MARK_COLUMN
        added |= {f"turn_scores.{name}": dict for name in _per_turn(rubrics)}
        added |= {"turn_advantages": dict} if any(rubric.advantage.turns for rubric in rubrics) else {}
        return ROLLOUT_COLUMNS | added, (self._widened(span, added) for span in self._spans())

    def scores(self) -> tuple[Kinds, Iterator[Page]]:
        return SCORE_COLUMNS, (self._page("component_scores", span, *SCORE_COLUMNS) for span in self._spans())

    def turns(self) -> tuple[Kinds, Iterator[Page]]:
        """`turn_advantages`, with each turn's scores."""
        if not any(rubric.advantage.turns for rubric in self._rubrics()):
            raise InputError("--turns: no rubric of these groups has `advantage.turns`")
        added: Kinds = {f"scores.{name}": float for name in _per_turn(self._rubrics())}
        return TURN_COLUMNS | added, (self._turns_with_scores(span, added) for span in self._spans())

    def is_empty(self) -> bool:
        return next(self._spans(), None) is None

    def _widened(self, span: GroupSpan, added: Kinds) -> Page:
        rows = {
            _key(row): dict.fromkeys(ROLLOUT_COLUMNS | added) | row
            for row in self._page("rollout_rewards", span, *ROLLOUT_COLUMNS, *MARK_COLUMN)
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
        if any(name.startswith("turn_") for name in added):
            self._add_turns(span, rows)
        return list(rows.values())

    def _add_turns(self, span: GroupSpan, rows: dict[tuple[Any, ...], dict[str, Any]]) -> None:
        scores = self._page("turn_scores", span, *ROW_KEY, "batch_id", "component", "turn", "score")
        advantages = self._page("turn_advantages", span, *ROW_KEY, "batch_id", "turn", "advantage")
        for turn, name, value in [
            *((each, f"turn_scores.{each['component']}", each["score"]) for each in scores),
            *((each, "turn_advantages", each["advantage"]) for each in advantages),
        ]:
            if (row := rows.get(_key(turn))) and row["batch_id"] == turn["batch_id"] and name in row:
                row[name] = row[name] or []
                row[name].append(value)

    def _turns_with_scores(self, span: GroupSpan, added: Kinds) -> Page:
        rows = {
            (*_key(row), row["batch_id"], row["turn"]): row | dict.fromkeys(added)
            for row in self._page("turn_advantages", span, *TURN_COLUMNS)
        }
        for score in self._page("turn_scores", span, *ROW_KEY, "batch_id", "component", "turn", "score"):
            row = rows.get((*_key(score), score["batch_id"], score["turn"]))
            if row and (name := f"scores.{score['component']}") in added:
                row[name] = score["score"]
        return list(rows.values())

    def _rubrics(self) -> list[Rubric]:
        with self.database.read() as connection:
            return exported_rubrics(connection, self._wanted)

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


def _per_turn(rubrics: Iterable[Rubric]) -> list[str]:
    return sorted({name for rubric in rubrics for name in rubric.per_turn})


def _distinct(found: Sequence[Record]) -> Iterable[Record]:
    """A superseded group has the key of its successor."""
    return {each[:3]: each for each in found}.values()


def _key(row: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(row[name] for name in ROW_KEY)
