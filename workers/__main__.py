from pipeline.config.schema import Config
from pipeline.store.database import Database
from pipeline.vocabulary import RULES_QUEUE
from workers.launch import launch
from workers.scorer import Backend


def make_backend(queue: str, config: Config, database: Database | None) -> Backend:
    # Each kind imports only its own libraries, which shortens a cold start.
    if queue == RULES_QUEUE:
        from workers.rules.backend import Rules

        return Rules(config)
    from workers.judge.backend import Judges

    return Judges(config, database)


launch(make_backend)
