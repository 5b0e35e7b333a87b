"""Long jobs as short transactions, so that live workers are not held up."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate

from sqlalchemy import Connection

from rewardline._pipeline.store.db.connection import Database
from rewardline._pipeline.store.db.dialects import Record

FIRST_ROWS = 64
MOST_ROWS = 4096
TRANSACTION_SECONDS = 0.2


class Pace:
    """`rows` is how many a transaction should take on. It follows the time that the last ones took."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.rows = FIRST_ROWS

    @contextmanager
    def write(self) -> Iterator[Connection]:
        with self._database.write() as connection:
            started = time.monotonic()
            yield connection
        took = time.monotonic() - started
        if took > TRANSACTION_SECONDS:
            self.rows = max(1, self.rows // 2)
        elif took < TRANSACTION_SECONDS / 2:
            self.rows = min(MOST_ROWS, self.rows * 2)
        if self._database.file:
            time.sleep(min(took, 1))  # SQLite's waiting writers poll, so they get in only during a pause

    def part(self, groups: Sequence[Record]) -> Sequence[Record]:
        """The first of these, up to `rows` rollouts by their `size`, and at least one."""
        fitting = sum(total <= self.rows for total in accumulate(group.size for group in groups))
        return groups[: max(1, fitting)]
