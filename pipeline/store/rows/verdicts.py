"""The cache of verdicts."""

import time
from collections.abc import Collection

from sqlalchemy import Connection, select

from rewardline._pipeline.common.json_values import sanitize_text
from rewardline._pipeline.rollouts.types import Verdict
from rewardline._pipeline.store.db.dialects import in_ids, insert_rows
from rewardline._pipeline.store.db.tables import verdicts

_FIELDS = ("request", "fingerprint", "reply", "source", "tokens", "cost", "latency", "odds")
_FIND = select(*verdicts.c[_FIELDS]).where(in_ids(verdicts.c.request)).order_by(verdicts.c.created_at.desc())


def find_verdicts(
    connection: Connection, requests: Collection[str], fingerprints: Collection[str]
) -> dict[str, Verdict]:
    """For each request, the oldest verdict with one of these fingerprints."""
    rows = connection.execute(_FIND, {"ids": requests}).all()
    return {row.request: Verdict(*row) for row in rows if row.fingerprint in fingerprints}


def save_verdicts(connection: Connection, fresh: Collection[Verdict]) -> None:
    # In key order, so that two workers with the same verdicts cannot deadlock.
    unique = sorted({(verdict.request, verdict.fingerprint): verdict for verdict in fresh}.items())
    rows = [
        {key: getattr(each, key) for key in _FIELDS}
        | {"reply": sanitize_text(each.reply), "created_at": time.time()}
        for _, each in unique
    ]
    # A verdict is requested again only if the stored reply does not serve, so the newer one wins.
    insert_rows(connection, verdicts, rows, replace=True)
