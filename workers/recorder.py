"""Writes what a worker's scorers finish, many at a time, soon after it arrives."""

import logging
import threading
import time
from collections.abc import Callable, Sequence

from pipeline.dispatch import Dispatcher
from pipeline.store.database import Database, StoreUnavailable
from pipeline.store.leases import Settlement, settle
from pipeline.store.verdicts import find_verdicts, save_verdicts
from pipeline.vocabulary import Backlog, Verdict

log = logging.getLogger("rewardline")

GATHER_SECONDS = 0.1


class Recorder:
    def __init__(self, database: Database, dispatcher: Dispatcher, holder: str) -> None:
        self._database, self._dispatcher, self._holder = database, dispatcher, holder
        self._changed = threading.Condition()
        self._settlements: list[tuple[Settlement, Callable[[], None]]] = []
        self._verdicts: list[Verdict] = []
        self._unsaved: dict[tuple[str, str], Verdict] = {}
        self._urgent = self._writing = False
        threading.Thread(target=self._run, name="recorder", daemon=True).start()

    def record(self, settlement: Settlement, then: Callable[[], None], urgent: bool) -> None:
        with self._changed:
            self._settlements.append((settlement, then))
            if urgent or len(self._settlements) == 1:
                self._urgent |= urgent
                self._changed.notify_all()

    def keep(self, verdict: Verdict) -> None:
        with self._changed:
            self._verdicts.append(verdict)
            self._unsaved[verdict.request, verdict.fingerprint] = verdict
            if len(self._verdicts) == 1:
                self._changed.notify_all()

    def find(self, requests: Sequence[str], fingerprints: Sequence[str]) -> dict[str, Verdict]:
        # Memory first: a verdict leaves it only after it has reached the database.
        keys = ((request, fingerprint) for request in requests for fingerprint in fingerprints)
        fresh = {key[0]: verdict for key in keys if (verdict := self._unsaved.get(key))}
        with self._database.read() as connection:
            return find_verdicts(connection, set(requests) - fresh.keys(), fingerprints) | fresh

    def flush(self, timeout: float) -> None:
        with self._changed:
            self._urgent = True
            self._changed.notify_all()
            self._changed.wait_for(
                lambda: not (self._settlements or self._verdicts or self._writing), timeout
            )

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._settlements or self._verdicts)
                self._changed.wait_for(lambda: self._urgent, GATHER_SECONDS)
                settlements, self._settlements = self._settlements, []
                verdicts, self._verdicts = self._verdicts, []
                self._urgent, self._writing = False, True
            try:
                self._dispatcher.send(self._write([settlement for settlement, _ in settlements], verdicts))
            except Exception:
                log.exception("could not record %d results; their leases will expire", len(settlements))
            for _, then in settlements:
                then()
            with self._changed:
                for verdict in verdicts:
                    self._unsaved.pop((verdict.request, verdict.fingerprint), None)
                self._writing = False
                self._changed.notify_all()

    def _write(self, settlements: list[Settlement], verdicts: list[Verdict]) -> list[Backlog]:
        while True:
            try:
                with self._database.write() as connection:
                    if verdicts:
                        save_verdicts(connection, verdicts)
                    return settle(connection, self._holder, settlements)
            except StoreUnavailable as error:
                log.warning("%s; keeping %d results to write later", error, len(settlements))
                time.sleep(1)
