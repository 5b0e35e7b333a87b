"""Storing a batch: in parts, so that no transaction is long, and no faster than workers keep up."""

import logging
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from pipeline.client.session import Session
from pipeline.client.waiting import Wait
from pipeline.config.rubric import Rubric
from pipeline.groups import CheckedGroup
from pipeline.plain import digest
from pipeline.store import batches

log = logging.getLogger("rewardline")

ROLLOUTS_IN_A_PART = 2048
GROUPS_IN_A_SLICE = 32
COUNT_AGAIN_SECONDS = 1
SAY_SO_AFTER_SECONDS = 10
NO_ROOM = "there is no room for the batch after {:g} s"


class Submitter:
    def __init__(self, session: Session, rubrics: Mapping[str, Rubric], max_backlog: int) -> None:
        self._session, self._rubrics, self._max_backlog = session, rubrics, max_backlog
        # Counting a long backlog is costly, so a count serves until it is old or its room is used up.
        self._counted: tuple[str, float] = "", 0.0
        self._room = 0

    def submit(self, run: str, groups: Sequence[CheckedGroup], timeout: float | None) -> str:
        """Waits out a full backlog or an absent database. The same call again goes on where it stopped."""
        content = digest([run, [digest([vars(group), self._rubrics[group.rubric].hash]) for group in groups]])
        batch = batches.Submission(uuid.uuid4().hex, run, content, len(groups))
        wait = Wait("room for the batch", timeout, NO_ROOM)
        stored = 0
        while True:
            part = list(self._part(groups, stored))
            batch, stored = wait.until(partial(self._store, batch, stored, part, wait))
            if stored == len(groups):
                return batch.id

    def _part(self, groups: Sequence[CheckedGroup], start: int) -> Iterator[CheckedGroup]:
        rollouts = 0
        for first in range(start, len(groups), GROUPS_IN_A_SLICE):
            for group in groups[first : first + GROUPS_IN_A_SLICE]:
                yield group
                if (rollouts := rollouts + len(group.completions)) >= ROLLOUTS_IN_A_PART:
                    return

    def _store(
        self, batch: batches.Submission, start: int, part: list[CheckedGroup], wait: Wait
    ) -> tuple[batches.Submission, int] | None:
        session = self._session
        session.state_terms(batch.run)
        room = self._has_room(batch.run)
        with session.database.write() as connection:
            # Even with no room: this attaches to an open twin, and shows that the submitter lives.
            found, stored = batches.resume(connection, batch, create=room)
            if found is None or (stored == start < batch.size and not room):
                backlog = None
            elif stored == start:
                backlog = batches.add_part(connection, found, start, part, self._rubrics)
                stored += len(part)
                self._room -= sum(
                    len(group.completions) * len(self._rubrics[group.rubric].components) for group in part
                )
            else:
                backlog = []
        if found is None or backlog is None:
            wait.warn_after(
                SAY_SO_AFTER_SECONDS,
                f"run {batch.run} owes {self._max_backlog} scores or more (`max_backlog`), so submit waits",
            )
            session.look_after(batch.run)
            return None
        session.send(backlog)
        return found, stored

    def _has_room(self, run: str) -> bool:
        counted_run, counted_at = self._counted
        if self._room <= 0 or counted_run != run or time.monotonic() > counted_at + COUNT_AGAIN_SECONDS:
            with self._session.database.read() as connection:
                self._room = self._max_backlog - batches.scores_owed_by(connection, run, self._max_backlog)
            self._counted = run, time.monotonic()
        return self._room > 0
