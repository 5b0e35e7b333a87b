"""Finding a rollout that kills its worker, without holding up other work or blaming a bystander.

Each expired lease puts work in smaller company. Only the deaths that it then has alone count against it.
"""

import time
from collections.abc import Collection, Sequence

from rewardline._pipeline.rollouts.types import Failure
from rewardline._pipeline.store.queue.leases import ALONE_AFTER_EXPIRIES, Lane, Lease
from rewardline._workers.runtime.chunk import Chunk

AT_ONCE_BY_EXPIRIES = {2: 64, 3: 8}
DEATHS_ALONE = 3


def blame(lease: Lease) -> Failure | None:
    if lease.expiries < ALONE_AFTER_EXPIRIES + DEATHS_ALONE:
        return None
    return Failure("crash", f"its worker died or froze {DEATHS_ALONE} times while scoring nothing else")


def room_for_suspects(lane: Lane, chunks: Collection[Chunk]) -> int:
    held = sum(chunk.unscored for chunk in chunks if chunk.lane.expiries == lane.expiries)
    return max(0, AT_ONCE_BY_EXPIRIES.get(lane.expiries, 1) - held)


class Quarantine:
    """Empties the worker for work that must run alone, for at most half of its time."""

    def __init__(self) -> None:
        self._emptying_since: float | None = None
        self._not_before = 0.0

    def admitted(self, lanes: Sequence[Lane], chunks: Collection[Chunk]) -> list[Lane]:
        """Those of the lanes from which the worker may claim now."""
        if any(chunk.lane.runs_alone for chunk in chunks):
            return []
        now = time.monotonic()
        alone = next((lane for lane in lanes if lane.runs_alone), None)
        others = [lane for lane in lanes if not lane.runs_alone]
        if alone and (now >= self._not_before or not (others or chunks)):
            self._emptying_since = self._emptying_since or now
            return [] if chunks else [alone]
        self._emptying_since = None
        return others

    def finished(self, chunk: Chunk) -> None:
        if chunk.lane.runs_alone and self._emptying_since:
            self._not_before = 2 * time.monotonic() - self._emptying_since
            self._emptying_since = None
