"""Each image of a prompt or completion is stored once, in `contents`. Its messages keep `sha256:HASH`."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from sqlalchemy import Connection, insert, select

from rewardline._pipeline.common.json_values import to_json
from rewardline._pipeline.rollouts.image_places import map_images
from rewardline._pipeline.scoring.groups import CheckedGroup
from rewardline._pipeline.store.db.dialects import id_pairs, in_ids, upsert
from rewardline._pipeline.store.db.tables import contents, group_images
from rewardline._pipeline.store.rows.contents import hash_of, keep_contents

SHORTEST_DATA = 128

_STAND_IN = re.compile("sha256:([0-9a-f]{64})")
_VALUES = select(contents.c.hash, contents.c.value).where(in_ids(contents.c.hash))
_pairs, _old_group, _new_group = id_pairs("pairs")
_COPY = insert(group_images).from_select(
    ["group_id", "hash"],
    select(_new_group, group_images.c.hash).select_from(
        _pairs.join(group_images, group_images.c.group_id == _old_group)
    ),
)


def without_images(content: Any, lifted: dict[str, str] | None = None) -> Any:
    """`lifted` gains the images' data, by hash."""

    def lift(text: str) -> str:
        if len(text) < SHORTEST_DATA or text.startswith(("http://", "https://")):
            return text
        key = hash_of(text)
        if lifted is not None:
            lifted[key] = text
        return f"sha256:{key}"

    return _map_texts(content, lift)


def store_images(connection: Connection, given: Iterable[tuple[int, CheckedGroup]]) -> None:
    """Each stored group's id comes with the rollouts that join it. A group keeps them from `prune`."""
    data: dict[str, str] = {}
    uses: set[tuple[int, str]] = set()
    for group_id, group in given:
        own: dict[str, str] = {}
        for content in [group.prompt, *(group.prompts or ()), *group.completions]:
            if not isinstance(content, str):
                without_images(content, own)
        data |= own
        uses.update((group_id, key) for key in own)
    if uses:
        keep_contents(connection, data)
        link = upsert(connection.dialect.name, group_images).on_conflict_do_nothing()
        connection.execute(link, [{"group_id": group_id, "hash": key} for group_id, key in sorted(uses)])


def copy_images(connection: Connection, new_groups: Mapping[int, int]) -> None:
    """From each group to its new one, which has none yet."""
    connection.execute(_COPY, {"pairs": to_json(new_groups)})


def image_restorer(connection: Connection, stored: Iterable[Any]) -> Callable[[Any], Any]:
    """A function that gives any of these prompts and completions as it was submitted."""
    texts: set[str] = set()
    for content in filter(None, stored):
        _map_texts(content, texts.add)
    if not (keys := [found[1] for text in texts if (found := _STAND_IN.fullmatch(text))]):
        return lambda content: content
    data = {f"sha256:{row.hash}": row.value for row in connection.execute(_VALUES, {"ids": keys})}
    return lambda content: _map_texts(content, lambda text: data.get(text, text))


def _map_texts(content: Any, change: Callable[[str], Any]) -> Any:
    """Those within its image parts, whichever form they have."""

    def within(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: within(each) for key, each in value.items()}
        return change(value) if isinstance(value, str) else value

    return map_images(content, within)
