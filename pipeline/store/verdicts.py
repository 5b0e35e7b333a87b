"""Verdicts that have been paid for."""

from collections.abc import Collection

from sqlalchemy import Connection, select

from pipeline.plain import storable
from pipeline.store.database import now, upsert
from pipeline.store.progress import pages
from pipeline.store.tables import verdicts
from pipeline.vocabulary import Verdict

_FIELDS = ("request", "fingerprint", "reply", "source", "tokens", "cost", "latency")


def find_verdicts(
    connection: Connection, requests: Collection[str], fingerprints: Collection[str]
) -> dict[str, Verdict]:
    query = select(*verdicts.c[_FIELDS]).order_by(verdicts.c.created_at.desc())
    return {
        row.request: Verdict(*row)
        for page in pages(requests)
        for row in connection.execute(query.where(verdicts.c.request.in_(page))).all()
        if row.fingerprint in fingerprints
    }


def save_verdicts(connection: Connection, bought: Collection[Verdict]) -> None:
    # In key order, so that two workers with the same verdicts cannot deadlock.
    unique = sorted({(verdict.request, verdict.fingerprint): verdict for verdict in bought}.items())
    rows = [
        {key: getattr(each, key) for key in _FIELDS} | {"reply": storable(each.reply)} for _, each in unique
    ]
    save = upsert(connection, verdicts).values(created_at=now())
    # A verdict is bought again only if the stored reply does not serve, so the newer one wins.
    newer = {key: save.excluded[key] for key in _FIELDS[2:]}
    connection.execute(save.on_conflict_do_update(index_elements=_FIELDS[:2], set_=newer), rows)
