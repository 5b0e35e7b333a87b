"""The fleet's counters as rows."""

import json
from collections.abc import Mapping

from sqlalchemy import Connection, select

from rewardline._pipeline.common.counters import SeriesKey
from rewardline._pipeline.store.db.dialects import upsert
from rewardline._pipeline.store.db.tables import counters


def add_to_counters(connection: Connection, amounts: Mapping[SeriesKey, float]) -> None:
    # In key order, so that two workers cannot deadlock.
    rows = [
        {"name": name, "labels": json.dumps(labels), "value": amount}
        for (name, labels), amount in sorted(amounts.items())
    ]
    new = upsert(connection.dialect.name, counters)
    total = {"value": counters.c.value + new.excluded.value}
    connection.execute(new.on_conflict_do_update(index_elements=["name", "labels"], set_=total), rows)


def read_counters(connection: Connection) -> dict[SeriesKey, float]:
    rows = connection.execute(select(counters))
    return {(name, tuple(json.loads(labels))): value for name, labels, value in rows}
