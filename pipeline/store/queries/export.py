"""The public views' rows for a run, a few groups at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import JSON, ColumnElement, Connection, FromClause, column, select, table, tuple_

from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.store.db.dialects import Record
from rewardline._pipeline.store.db.tables import groups
from rewardline._pipeline.store.rows.images import image_restorer
from rewardline._pipeline.store.rows.rubrics import load_rubric

Kinds = dict[str, type]
"""By column. `dict` stands for any JSON."""
Page = list[dict[str, Any]]
GroupSpan = tuple[str, int, list[str]]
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
ROLLOUT_COLUMNS: Kinds = _COMMON | {
    "prompt": str,
    "completion": str,
    "reference": str,
    "length": int,
    "reward": float,
    "advantage": float,
    "mask": int,
}
SCORE_COLUMNS: Kinds = _COMMON | {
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
    "wait_seconds": float,
    "work_seconds": float,
}
MARK_COLUMN: Kinds = {"mark": int}
INPUT_COLUMNS: Kinds = dict.fromkeys(
    ["prompt_messages", "completion_messages", "reference_json", "extra"], dict
)
TURN_COLUMNS: Kinds = _COMMON | {
    "turn": int,
    "reward": float,
    "discounted_return": float,
    "advantage": float,
    "mask": int,
}
ROW_KEY = ("split", "step", "group_id", "position")

_VIEWS = {
    name: table(name, *(column(key, JSON if kind is dict else None) for key, kind in kinds.items()))
    for name, kinds in [
        ("rollout_rewards", ROLLOUT_COLUMNS | MARK_COLUMN),
        ("component_scores", SCORE_COLUMNS),
        ("rollout_inputs", _COMMON | INPUT_COLUMNS),
        ("turn_advantages", TURN_COLUMNS),
        ("turn_scores", _COMMON | {"turn": int, "component": str, "score": float}),
    ]
}


@dataclass(frozen=True)
class ExportFilter:
    run: str
    step: int | None
    split: str | None


def exported_rubrics(connection: Connection, wanted: ExportFilter) -> list[Rubric]:
    used = connection.scalars(select(groups.c.rubric_hash).where(*_of(groups, wanted)).distinct()).all()
    return [load_rubric(connection, each) for each in used]


def group_keys(
    connection: Connection, wanted: ExportFilter, after: Record | None, most: int
) -> Sequence[Record]:
    """The next groups' `split`, `step` and `name`, in that order, with about how many `bytes` each has."""
    key = list(groups.c["split", "step", "name"])
    page = select(*key, (groups.c.size * groups.c.rollout_bytes).label("bytes"))
    page = page.where(*_of(groups, wanted)).order_by(*key).limit(most)
    return connection.execute(page.where(tuple_(*key) > tuple_(*after[:3])) if after else page).all()


def view_rows(
    connection: Connection, wanted: ExportFilter, name: str, span: GroupSpan, columns: tuple[str, ...]
) -> Page:
    view = _VIEWS[name]
    # Not as a range of keys, which PostgreSQL takes for a third of the run, and scans it all.
    within = view.c.split == span[0], view.c.step == span[1], view.c.group_id.in_(span[2])
    order = view.c[(*ROW_KEY, *(key for key in ("component", "turn") if key in columns))]
    found = connection.execute(select(*view.c[columns]).where(*_of(view, wanted), *within).order_by(*order))
    page = [dict(zip(columns, row, strict=True)) for row in found.all()]
    for key in {"prompt_messages", "completion_messages"}.intersection(columns):
        restored = image_restorer(connection, [row[key] for row in page])
        for row in page:
            row[key] = restored(row[key])
    return page


def _of(rows: FromClause, wanted: ExportFilter) -> list[ColumnElement[bool]]:
    return [rows.c[name] == value for name, value in vars(wanted).items() if value is not None]
