from rewardline._pipeline.config.file import Config
from rewardline._pipeline.rollouts.types import RULES_QUEUE
from rewardline._pipeline.store.db.connection import Database
from rewardline._workers.runtime.interface import Backend
from rewardline._workers.runtime.launch import launch


def make_backend(queue: str, config: Config, database: Database | None) -> Backend:
    # Each kind imports only its own libraries, which shortens a cold start.
    if queue == RULES_QUEUE:
        from rewardline._workers.rules.backend import RulesBackend

        return RulesBackend(config)
    from rewardline._workers.judge.backend import JudgeBackend

    return JudgeBackend(config, database)


launch(make_backend)
