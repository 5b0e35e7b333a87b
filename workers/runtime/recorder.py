"""Writes what a worker's scorers finish, many at a time, soon after it arrives."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from rewardline._pipeline.broker.dispatch import Dispatcher
from rewardline._pipeline.common.outages import Outage
from rewardline._pipeline.rollouts.types import Backlog, Failure, Verdict
from rewardline._pipeline.store.db.connection import Database, StoreUnavailable
from rewardline._pipeline.store.queue.budgets import Spending, charge
from rewardline._pipeline.store.queue.leases import Release, Settlement, settle
from rewardline._pipeline.store.rows.scores import score_row
from rewardline._pipeline.store.rows.verdicts import find_verdicts, save_verdicts

log = logging.getLogger("rewardline")

GATHER_SECONDS = 0.1


@dataclass
class Writes:
    settlements: list[Settlement] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    spent: dict[str, Spending] = field(default_factory=lambda: defaultdict(Spending))
    afterwards: list[Callable[[], object]] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.settlements or self.verdicts or self.spent)

    def parts(self) -> list["Writes"]:
        return [
            *(Writes(verdicts=[each]) for each in self.verdicts),
            *(Writes(spent={run: each}) for run, each in self.spent.items()),
            *(Writes([each]) for each in self.settlements),
        ]


class Recorder:
    def __init__(self, database: Database, dispatcher: Dispatcher, holder: str) -> None:
        self._database, self._dispatcher, self._holder = database, dispatcher, holder
        self._changed = threading.Condition()
        self._outage = Outage("writing results")
        self._next = Writes()
        self._urgent = self._writing = False
        threading.Thread(target=self._run, name="recorder", daemon=True).start()

    def record(self, settlement: Settlement, then: Callable[[], None], urgent: bool) -> None:
        with self._changed:
            self._writes(urgent).settlements.append(settlement)
            self._next.afterwards.append(then)

    def keep(self, verdict: Verdict, then: Callable[[], object] | None = None) -> None:
        with self._changed:
            self._writes().verdicts.append(verdict)
            self._next.afterwards += [then] if then else []

    def charge(self, run: str, tokens: int, cost: float) -> None:
        with self._changed:
            spent = self._writes().spent[run]
            spent.tokens, spent.cost = spent.tokens + tokens, spent.cost + cost

    def find(self, requests: Sequence[str], fingerprints: Sequence[str]) -> dict[str, Verdict]:
        with self._database.read() as connection:
            return find_verdicts(connection, requests, fingerprints)

    def flush(self, timeout: float) -> None:
        with self._changed:
            self._writes(urgent=True)
            self._changed.wait_for(lambda: not (self._next or self._writing), timeout)

    def _writes(self, urgent: bool = False) -> Writes:
        """For a caller that holds the lock and is about to add to them."""
        if urgent or not self._next:
            self._urgent |= urgent
            self._changed.notify_all()
        return self._next

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._next)
                self._changed.wait_for(lambda: self._urgent, GATHER_SECONDS)
                writes, self._next = self._next, Writes()
                self._urgent, self._writing = False, True
            self._dispatcher.send(self._write_what_can_be(writes))
            for then in writes.afterwards:
                then()
            with self._changed:
                self._writing = False
                self._changed.notify_all()

    def _write_what_can_be(self, writes: Writes) -> list[Backlog]:
        """A result that the database refuses becomes a failure, and takes no other with it."""
        try:
            return self._write(writes)
        except Exception as error:
            if len(parts := writes.parts()) > 1:
                return [due for part in parts for due in self._write_what_can_be(part)]
            # SQLAlchemy's own message quotes the row.
            failure = Failure.of(getattr(error, "orig", None) or error)
        log.error("could not record a result: %s", failure.message)
        failed: list[Settlement] = [
            (lease, [score_row(row["rollout_id"], row["component"], failure) for row in rows])
            for lease, rows in writes.settlements
            if not isinstance(rows, Release)
        ]
        try:
            return self._write(Writes(failed))
        except Exception:
            log.exception("could not record its failure either; its lease will expire")
            return []

    def _write(self, writes: Writes) -> list[Backlog]:
        while True:
            try:
                with self._database.write() as connection:
                    if writes.verdicts:
                        save_verdicts(connection, writes.verdicts)
                    backlog = settle(connection, self._holder, writes.settlements)
                    charge(connection, writes.spent)
                self._outage.over()
                return backlog
            except StoreUnavailable as error:
                self._outage.met(error)
                time.sleep(1)
