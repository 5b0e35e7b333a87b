"""New workers for the clients of a file. The old ones end only once all the new are ready."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from rewardline._pipeline.common.settings import Settings
from rewardline._pipeline.common.worker_kinds import RULES_QUEUE
from rewardline._pipeline.config.file import Config
from rewardline._pipeline.embedded.home import Enrolment, Home
from rewardline._pipeline.embedded.membership import Membership


@dataclass(frozen=True)
class NewWorkers:
    membership: Membership
    clients: dict[str, Enrolment]
    """As they were."""

    def take_over(self) -> None:
        """The clients' new work goes to these workers, and so does all that waits."""
        home, ours = self.membership.home, self.membership.enrolment
        with home.door():
            live = home.live_enrolments()
            for client in self.clients.keys() & live.keys():
                old = live[client]
                former = sorted({*old.former_setups, old.setup} - {ours.setup})
                home.enrol(client, replace(ours, submits_under=old.submits_under, former_setups=former))
        # The supervisor has followed once it has answered another enrolment.
        self.membership.enrol_again()
        self.membership.join_when_ready()


def running_clients(home: Home) -> dict[str, Enrolment]:
    if not home.is_running():
        return {}
    with home.door():
        return home.live_enrolments()


@contextmanager
def new_workers(config: Config, settings: Settings, clients: dict[str, Enrolment]) -> Iterator[NewWorkers]:
    """Raises ConfigError if they cannot start, or could not serve these clients."""
    for enrolment in clients.values():
        if enrolment.submits_under:
            config = config.replacing(Config.from_snapshot(enrolment.submits_under))
    membership = Membership(config, settings, like=min(clients))
    try:
        membership.join_when_ready()
        if any(RULES_QUEUE in each.workers for each in clients.values()):
            membership.add_worker(RULES_QUEUE)
            membership.join_when_ready()
        yield NewWorkers(membership, clients)
    finally:
        membership.leave()
