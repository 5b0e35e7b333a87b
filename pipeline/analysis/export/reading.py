"""The views' rows for a run, in pages and in a fixed order."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from sqlalchemy import JSON, ColumnElement, FromClause, column, select, table, tuple_

from rewardline._pipeline.common.sizes import in_parts
from rewardline._pipeline.store.db.connection import Database
from rewardline._pipeline.store.db.dialects import Record
from rewardline._pipeline.store.db.tables import groups
from rewardline._pipeline.store.rows.rubrics import load_rubric

GROUPS_IN_A_PAGE = 256

Kinds = dict[str, type]
"""By column. `dict` stands for any JSON."""
Page = list[dict[str, Any]]
Span = tuple[str, int, list[str]]
"""A split, a step, and some of their groups."""

_COMMON: Kinds = {
    "run": str,
    "split": str,
    "step": int,
    "group_id": str,
    "position": int,
    "prompt_id": str,
    "batch_id": str,
    "rubric": str,
    "metadata": dict,
}
_ROLLOUTS: Kinds = _COMMON | {
    "prompt": str,
    "completion": str,
    "reference": str,
    "length": int,
    "reward": float,
    "advantage": float,
    "mask": int,
}
_SCORES: Kinds = _COMMON | {
    "component": str,
    "score": float,
    "advantage": float,
    "error_kind": str,
    "error": str,
    "detail": str,
    "fingerprint": str,
    "tokens": int,
    "cost": float,
    "latency": float,
}
_INPUTS: Kinds = dict.fromkeys(["prompt_messages", "completion_messages", "reference_json", "extra"], dict)
_BESIDE_A_ROLLOUT: Kinds = {"score": float, "advantage": float, "error": str}
_KEY = ("split", "step", "group_id", "position")


def _view(name: str, kinds: Kinds) -> FromClause:
    return table(name, *(column(key, JSON if kind is dict else None) for key, kind in kinds.items()))


_rollouts, _scores = _view("rollout_rewards", _ROLLOUTS), _view("component_scores", _SCORES)
_inputs = _view("rollout_inputs", _COMMON | _INPUTS)


@dataclass(frozen=True)
class Export:
    database: Database
    run: str
    step: int | None
    split: str | None

    def rollouts(self) -> tuple[Kinds, Iterator[Page]]:
        """`rollout_rewards`, with each component's score, advantage and error, and `rollout_inputs`."""
        with self.database.read() as connection:
            used = connection.scalars(select(groups.c.rubric_hash).where(*self._of(groups)).distinct()).all()
            names = sorted({name for each in used for name in load_rubric(connection, each).weights})
        added = {f"{part}s.{name}": kind for name in names for part, kind in _BESIDE_A_ROLLOUT.items()}
        added |= _INPUTS
        return _ROLLOUTS | added, (self._widened(span, added) for span in self._spans())

    def scores(self) -> tuple[Kinds, Iterator[Page]]:
        return _SCORES, (self._page(_scores, span, *_SCORES) for span in self._spans())

    def is_empty(self) -> bool:
        return next(self._spans(), None) is None

    def _widened(self, span: Span, added: Kinds) -> Page:
        rows = {_key(row): row | dict.fromkeys(added) for row in self._page(_rollouts, span, *_ROLLOUTS)}
        for score in self._page(_scores, span, *_KEY, "batch_id", "component", *_BESIDE_A_ROLLOUT):
            row = rows.get(_key(score))
            # In a live run, the group may have been superseded between the two queries.
            if row and row["batch_id"] == score["batch_id"] and f"scores.{score['component']}" in added:
                row |= {f"{part}s.{score['component']}": score[part] for part in _BESIDE_A_ROLLOUT}
        for inputs in self._page(_inputs, span, *_KEY, "batch_id", *_INPUTS):
            if (row := rows.get(_key(inputs))) and row["batch_id"] == inputs["batch_id"]:
                row |= inputs
        return list(rows.values())

    def _page(self, view: FromClause, span: Span, *names: str) -> Page:
        # Not as a range of keys, which PostgreSQL takes for a third of the run, and scans it all.
        within = view.c.split == span[0], view.c.step == span[1], view.c.group_id.in_(span[2])
        order = view.c[(*_KEY, "component") if "component" in names else _KEY]
        with self.database.read() as connection:
            found = connection.execute(
                select(*view.c[names]).where(*self._of(view), *within).order_by(*order)
            )
            return [dict(zip(names, row, strict=True)) for row in found.all()]

    def _spans(self) -> Iterator[Span]:
        key, after = list(groups.c["split", "step", "name"]), list[ColumnElement[bool]]()
        while True:
            with self.database.read() as connection:
                page = (
                    select(*key, (groups.c.size * groups.c.rollout_bytes).label("bytes"))
                    .where(*self._of(groups), *after)
                    .order_by(*key)
                    .limit(GROUPS_IN_A_PAGE)
                )
                keys = connection.execute(page).all()
            if not keys:
                return
            for (split, step), alike in groupby(_distinct(keys), key=lambda each: (each.split, each.step)):
                for part in in_parts(alike, lambda each: each.bytes):
                    yield split, step, [each.name for each in part]
            after = [tuple_(*key) > tuple_(*keys[-1][:3])]

    def _of(self, rows: FromClause) -> list[ColumnElement[bool]]:
        wanted = {"run": self.run, "step": self.step, "split": self.split}
        return [rows.c[name] == value for name, value in wanted.items() if value is not None]


def _distinct(found: Sequence[Record]) -> Iterable[Record]:
    """A superseded group has the key of its successor."""
    return {each[:3]: each for each in found}.values()


def _key(row: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(row[name] for name in _KEY)
