from rewardline._pipeline.config.file import Config
from rewardline._pipeline.rollouts.types import gpu_queue
from rewardline._pipeline.store.db.connection import Database
from rewardline._workers.runtime.interface import Backend
from rewardline._workers.runtime.launch import launch


def make_backend(queue: str, config: Config, database: Database | None) -> Backend:
    name = queue.removeprefix(gpu_queue(""))
    try:
        from rewardline._gpu_workers.backend import model_backend

        return model_backend(name, config, database)
    except ModuleNotFoundError as error:
        raise config.error(
            ["models", name], f"needs {error.name}; install rewardline's `gpu` extra"
        ) from None


launch(make_backend)
