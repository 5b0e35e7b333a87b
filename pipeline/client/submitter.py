"""Storing a batch: in parts, so that no transaction is long, and no faster than workers keep up."""

import logging
import uuid
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from rewardline._pipeline.client.backlog import SAY_SO_AFTER_SECONDS, why_waiting
from rewardline._pipeline.client.polling import Poller
from rewardline._pipeline.client.session import Session
from rewardline._pipeline.common.json_values import content_hash
from rewardline._pipeline.common.sizes import in_parts
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.config.setups import scoring_part
from rewardline._pipeline.scoring.groups import CheckedGroup
from rewardline._pipeline.store.queue.submit import Submission, add_part, resume

log = logging.getLogger("rewardline")

ROLLOUTS_IN_A_PART = 2048
GROUPS_IN_A_SLICE = 32
NO_ROOM = "there is no room for the batch after {:g} s"


class Submitter:
    def __init__(self, session: Session, rubrics: Mapping[str, Rubric]) -> None:
        self._session, self._rubrics, self._room = session, rubrics, session.room

    def submit(self, run: str, groups: Sequence[CheckedGroup], timeout: float | None) -> str:
        """Waits out a full backlog or an absent database. The same call again goes on where it stopped."""
        setup = self._session.setup
        hashes = [content_hash([group.as_given(), self._rubrics[group.rubric].hash]) for group in groups]
        content = content_hash([run, hashes, *([scoring_part(setup)] if setup else [])])
        batch = Submission(uuid.uuid4().hex, run, content, len(groups), setup)
        wait = Poller("room for the batch", timeout, NO_ROOM)
        stored = 0
        while True:
            part = next(in_parts(_next_groups(groups, stored), lambda group: group.total_bytes), [])
            batch, stored = wait.until(partial(self._store, batch, stored, part, wait))
            if stored == len(groups):
                return batch.id

    def _store(
        self, batch: Submission, start: int, part: list[CheckedGroup], wait: Poller
    ) -> tuple[Submission, int] | None:
        session = self._session
        session.register_run(batch.run)
        room = self._room.left(batch.run) > 0
        with session.database.write() as connection:
            # Even with no room: this attaches to an open twin, and shows that the submitter lives.
            found, stored = resume(connection, batch, create=room)
            if found is None or (stored == start < batch.size and not room):
                backlog = None
            elif stored == start:
                backlog = add_part(connection, found, start, part, self._rubrics)
                stored += len(part)
                self._room.use(
                    batch.run,
                    sum(
                        len(group.completions) * len(self._rubrics[group.rubric].components) for group in part
                    ),
                )
            else:
                backlog = []
        if found is None or backlog is None:
            wait.warn_after(SAY_SO_AFTER_SECONDS, why_waiting(batch.run))
            session.check_health(batch.run)
            return None
        session.send(backlog)
        return found, stored


def _next_groups(groups: Sequence[CheckedGroup], start: int) -> Iterator[CheckedGroup]:
    """In growing slices, since they may be large, and read from a disk."""
    rollouts, count = 0, 1
    while some := groups[start : start + count]:
        for group in some:
            yield group
            if (rollouts := rollouts + len(group.completions)) >= ROLLOUTS_IN_A_PART:
                return
        start, count = start + count, min(2 * count, GROUPS_IN_A_SLICE)
