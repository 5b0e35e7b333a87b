"""A dataset's row, as the fields of a group."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from rewardline._pipeline.common.json_values import to_jsonable
from rewardline._pipeline.common.logs import warn_once


def column(row: Mapping[str, Any], name: str) -> Any:
    """The value under `name`, in which dots may lead into nested columns. None if there is none."""
    if name in row:
        return row[name]
    head, _, rest = name.partition(".")
    return column(row[head], rest) if rest and isinstance(row.get(head), Mapping) else None


def row_fields(row: Mapping[str, Any], usual: Sequence[str], skip: Collection[str] = ()) -> dict[str, Any]:
    """`reference`, `prompt_id` and `metadata`. See `TrainerAdapter.fields`."""
    found = next((name for name in ("reference", *usual) if column(row, name) is not None), "reference")
    others = {key: value for key, value in row.items() if key not in (found, "reference", "prompt_id", *skip)}
    if isinstance(others.get("metadata"), Mapping):
        others = {**others.pop("metadata"), **others}
    metadata = {}
    for key, value in others.items():
        try:
            metadata[key] = to_jsonable(value)
        except ValueError as error:
            warn_once(f"the column `{key}` {error}, so it is left out of `metadata`")
    return {"reference": column(row, found), "prompt_id": row.get("prompt_id"), "metadata": metadata}
