"""A group's large values, such as its tests, stored once under their hash.

The group's own column then holds a stand-in, and `whole` reads the value as it was given.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Dialect,
    Text,
    TypeDecorator,
    cast,
    delete,
    exists,
    func,
    select,
    type_coerce,
)

from rewardline._pipeline.common.json_values import to_json
from rewardline._pipeline.common.sizes import size_of
from rewardline._pipeline.store.db.dialects import in_ids, upsert
from rewardline._pipeline.store.db.tables import SHARED_FIELDS, contents, group_images, groups

LARGE = 4096

# The lock keeps `prune` from dropping what this transaction is about to use.
_STORED = select(contents.c.hash).where(in_ids(contents.c.hash)).with_for_update(read=True, key_share=True)
UNUSED = select(contents.c.hash).where(
    *(~exists().where(groups.c[f"{field}_hash"] == contents.c.hash) for field in SHARED_FIELDS),
    ~exists().where(group_images.c.hash == contents.c.hash),
)


class _JsonText(TypeDecorator[Any]):
    impl = Text
    cache_ok = True

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return value and json.loads(value)


def whole(field: str) -> ColumnElement[Any]:
    """A column of `groups`. The views do the same."""
    if field not in SHARED_FIELDS:
        return groups.c[field]
    own, key = cast(groups.c[field], Text), groups.c[f"{field}_hash"]
    stored: ColumnElement[Any] = (
        select(contents.c.value).where(contents.c.hash == key).correlate(groups).scalar_subquery()
    )
    if field == "metadata":
        stored = func.replace(own, '"' + key + '":0', stored)
    text = func.coalesce(stored, own)
    return (text if isinstance(groups.c[field].type, Text) else type_coerce(text, _JsonText)).label(field)


def store_apart(connection: Connection, rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Rows of `groups`, without their large values."""
    large: dict[str, str] = {}
    small = [dict(row) for row in rows]
    for row in small:
        for field in SHARED_FIELDS:
            row[f"{field}_hash"] = None
            if size_of(row[field]) >= LARGE:
                row[field], text = _split(field, row[field])
                row[f"{field}_hash"] = key = hash_of(text)
                large[key] = text
    if large:
        keep_contents(connection, large)
    return small


def keep_contents(connection: Connection, by_hash: Mapping[str, str]) -> None:
    for key in sorted(by_hash.keys() - set(connection.scalars(_STORED, {"ids": by_hash}))):
        insert = upsert(connection.dialect.name, contents).on_conflict_do_nothing()
        connection.execute(insert, {"hash": key, "value": by_hash[key]})


def drop_unused(connection: Connection, keys: Sequence[str]) -> None:
    free = select(contents.c.hash).where(in_ids(contents.c.hash)).with_for_update(skip_locked=True)
    locked = connection.scalars(free, {"ids": keys}).all()
    unused = connection.scalars(UNUSED.where(in_ids(contents.c.hash)), {"ids": locked}).all()
    connection.execute(delete(contents).where(in_ids(contents.c.hash)), {"ids": unused})


def _split(field: str, value: Any) -> tuple[Any, str]:
    """The stand-in, and the text to store."""
    if field == "metadata":
        return _split_object(value)
    return ("", value) if isinstance(value, str) else (None, to_json(value))


def _split_object(value: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """Small entries around the large ones stay in the row, since they may differ from step to step."""
    entries = list(value.items())
    large = [at for at, (_, each) in enumerate(entries) if size_of(each) >= LARGE] or [0, len(entries) - 1]
    key, inner = entries[large[0]]
    if len(large) == 1 and isinstance(inner, dict):
        stand_in, text = _split_object(inner)
        return value | {key: stand_in}, text
    text = to_json(dict(entries[large[0] : large[-1] + 1]))[1:-1]
    return dict([*entries[: large[0]], (hash_of(text), 0), *entries[large[-1] + 1 :]]), text


def hash_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
