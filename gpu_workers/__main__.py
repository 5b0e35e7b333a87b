from pipeline.config.schema import Config
from pipeline.vocabulary import gpu_queue
from workers.launch import launch
from workers.scorer import Backend


def make_backend(queue: str, config: Config) -> Backend:
    name = queue.removeprefix(gpu_queue(""))
    try:
        from gpu_workers.backend import RewardModels
    except ModuleNotFoundError as error:
        raise config.error(
            ["models", name], f"needs {error.name}; install rewardline's `gpu` extra"
        ) from None
    return RewardModels(name, config)


launch(make_backend)
