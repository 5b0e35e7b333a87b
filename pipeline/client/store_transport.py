"""The core of a client that reaches the store and the broker itself."""

from collections.abc import Sequence

from rewardline._pipeline.allocation.history import History, Query, read_history
from rewardline._pipeline.client.rollout_batcher import RolloutBatcher
from rewardline._pipeline.client.rollout_transport import StoreRolloutTransport
from rewardline._pipeline.client.session import Session
from rewardline._pipeline.client.submitter import Submitter
from rewardline._pipeline.client.transport import ConfigInfo, Transport
from rewardline._pipeline.common.settings import Settings
from rewardline._pipeline.config.file import Config
from rewardline._pipeline.rollouts.results import GroupResult
from rewardline._pipeline.scoring.groups import CheckedGroup
from rewardline._pipeline.store.fleet import gpus
from rewardline._pipeline.store.queue import poll, singles, submit


class StoreConnections:
    """What a client holds in one process."""

    def __init__(self, config: Config, settings: Settings, client: str, details: bool) -> None:
        self.session = Session(config, settings, client)
        self.submitter = Submitter(self.session, config.sections.rubrics)
        self.singles = RolloutBatcher(StoreRolloutTransport(self.session, details))

    def close(self) -> None:
        self.singles.close()
        self.session.close()


class StoreTransport(Transport[StoreConnections]):
    def __init__(self, config: Config, run: str | None, details: bool = False) -> None:
        super().__init__(run, details)
        self.config = config
        self._settings = Settings.from_environment()
        if not self._settings.broker_url:
            config.function_sources()  # now, so that its copies in other processes have the same code
        colocated = [name for name, each in config.sections.models.items() if each.colocated]
        self._info = ConfigInfo(config.source, config.sections.rubrics, colocated, config.sections.routes)

    @property
    def info(self) -> ConfigInfo:
        return self._info

    @property
    def session(self) -> Session:
        return self._connected.session

    def _open(self) -> StoreConnections:
        return StoreConnections(self.config, self._settings, self._identity, self.details)

    def submit_checked(self, groups: Sequence[CheckedGroup], timeout: float | None = None) -> str:
        """One batch. `groups` may be lazy: it is iterated once, and then read in slices."""
        return self._connected.submitter.submit(self.run, groups, timeout)

    def _collect(self, names: list[str], step: int | None, split: str) -> str:
        with self.session.database.write() as connection:
            batch_id, backlog = singles.collect(connection, self.run, split, step, names)
        self.session.send(backlog)
        return batch_id

    def _run_of(self, batch_id: str) -> str:
        with self.session.database.read() as connection:
            run = poll.run_of(connection, batch_id)
        if run is None:
            raise poll.UnknownBatch(f"database {self.session.database} has no batch '{batch_id}'")
        return run

    def poll(self, batch_id: str, run: str) -> list[GroupResult] | None:
        with self.session.database.read() as connection:
            if poll.is_final(connection, batch_id):
                return poll.group_results(connection, poll.done_members(connection, batch_id), self.details)
        self.session.check_health(run)
        return None

    def is_final(self, batch_id: str, run: str) -> bool:
        with self.session.database.read() as connection:
            final = poll.is_final(connection, batch_id)
        if not final:
            self.session.check_health(run)
        return final

    def results(self, batch_id: str, start: int, stop: int) -> list[GroupResult]:
        """A page of a final batch."""
        with self.session.database.read() as connection:
            page = poll.done_members_between(connection, batch_id, start, stop)
            return poll.group_results(connection, page)

    def newly_done(self, batch_id: str, run: str, seen: set[int]) -> list[GroupResult] | None:
        with self.session.database.read() as connection:
            final = poll.is_final(connection, batch_id)
            fresh = [member for member in poll.done_members(connection, batch_id) if member not in seen]
            results = poll.group_results(connection, fresh, self.details)
        seen.update(fresh)
        if results or final:
            return results
        self.session.check_health(run)
        return None

    def close_batch(self, batch_id: str) -> None:
        with self.session.database.write() as connection:
            backlog = submit.close(connection, batch_id)
        self.session.send(backlog)

    def history(self, query: Query) -> History:
        return read_history(self.session.database, query)

    def lend(self, loan_id: str, models: list[str]) -> None:
        with self.session.database.write() as connection:
            gpus.lend(connection, loan_id, models)

    def end_loan(self, loan_id: str) -> None:
        with self.session.database.write() as connection:
            gpus.end_loan(connection, loan_id)

    def borrowers(self) -> list[tuple[str, str, str | None]]:
        with self.session.database.read() as connection:
            servers = gpus.live_servers(connection)
        return [(each.model, each.state, each.problem) for each in servers if each.colocated]
