from pipeline.config.schema import Config
from pipeline.store.database import Database
from pipeline.vocabulary import gpu_queue
from workers.launch import launch
from workers.scorer import Backend


def make_backend(queue: str, config: Config, database: Database | None) -> Backend:
    name = queue.removeprefix(gpu_queue(""))
    try:
        from gpu_workers.backend import model_backend

        return model_backend(name, config, database)
    except ModuleNotFoundError as error:
        raise config.error(
            ["models", name], f"needs {error.name}; install rewardline's `gpu` extra"
        ) from None


launch(make_backend)
