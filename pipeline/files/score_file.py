"""A spool's way through the pipeline, with never more than a page of it in memory."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from rewardline._pipeline.client.polling import Poller
from rewardline._pipeline.client.store_transport import StoreTransport
from rewardline._pipeline.client.submitter import ROLLOUTS_IN_A_PART
from rewardline._pipeline.common.errors import RewardlineError
from rewardline._pipeline.files.spool import Spool, SpooledBatch
from rewardline._pipeline.rollouts.results import GroupResult
from rewardline._pipeline.store.queue.submit import pending_in_run

ROLLOUTS_IN_A_PAGE = 2048


class SpoolScoring:
    def __init__(self, transport: StoreTransport, spool: Spool) -> None:
        self._transport, self._spool = transport, spool
        # The scores of the batches already submitted, and the batch under way. One value, for other threads.
        self._submitted: tuple[int, SpooledBatch | None] = 0, None

    def run(self) -> None:
        """Returns when every batch is final."""
        scores = 0
        for batch in self._spool.batches():
            self._submitted = scores, batch
            self._spool.name(batch, self._transport.submit_checked(batch))
            scores += batch.scores
        self._submitted = scores, None
        for batch_id in self._spool.batch_ids():
            Poller(f"batch {batch_id}", None).until(partial(self._final, batch_id))

    def scores_done(self) -> int:
        """An estimate from below, which another thread may ask for during `run`."""
        submitted, batch = self._submitted
        if batch:
            # All that was read before the current part has been stored.
            stored = batch.last_slice_at / batch.groups - ROLLOUTS_IN_A_PART / batch.rollouts
            submitted += int(batch.scores * max(0, stored))
        if not submitted:
            return 0
        with self._transport.session.database.read() as connection:
            return submitted - pending_in_run(connection, self._transport.run, submitted)

    def results(self) -> Iterator[GroupResult]:
        """After `run`: in the order of the input."""
        for page in self._spool.pages(ROLLOUTS_IN_A_PAGE):
            ordinals = defaultdict(list)
            for batch_id, ordinal in page:
                ordinals[batch_id].append(ordinal)
            found = {name: iter(self._read(name, each[0], each[-1] + 1)) for name, each in ordinals.items()}
            yield from (next(found[batch_id]) for batch_id, _ in page)

    def _final(self, batch_id: str) -> bool | None:
        return self._transport.is_final(batch_id, self._transport.run) or None

    def _read(self, batch_id: str, start: int, stop: int) -> list[GroupResult]:
        results = Poller(f"batch {batch_id}", None).until(
            partial(self._transport.results, batch_id, start, stop)
        )
        if len(results) != stop - start:
            raise RewardlineError(f"batch {batch_id} was pruned before its results had been read")
        return results
