"""Rewards and advantages for reinforcement learning on language models. These names are the public API."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rewardline._pipeline.client.async_client import AsyncBatch, AsyncClient
    from rewardline._pipeline.client.gpu_loan import GpuLoan
    from rewardline._pipeline.client.sync_client import Batch, Client
    from rewardline._pipeline.common.errors import ConfigError, InputError, RewardlineError
    from rewardline._pipeline.rollouts.results import ComponentResult, GroupResult, RolloutResult
    from rewardline._pipeline.scoring.groups import Group
    from rewardline._pipeline.trainers.turn_masks import token_advantages

__all__ = [
    "AsyncBatch",
    "AsyncClient",
    "Batch",
    "Client",
    "ComponentResult",
    "ConfigError",
    "GpuLoan",
    "Group",
    "GroupResult",
    "InputError",
    "RewardlineError",
    "RolloutResult",
    "token_advantages",
]

# Imported when first used: every process of ours runs this file, and most need none of them.
_MODULES = {
    "client.async_client": ("AsyncBatch", "AsyncClient"),
    "client.gpu_loan": ("GpuLoan",),
    "client.sync_client": ("Batch", "Client"),
    "common.errors": ("ConfigError", "InputError", "RewardlineError"),
    "rollouts.results": ("ComponentResult", "GroupResult", "RolloutResult"),
    "scoring.groups": ("Group",),
    "trainers.turn_masks": ("token_advantages",),
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not TYPE_CHECKING:  # or type checkers would accept any name

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names:
                with _import_module("rewardline._pipeline.common.processes").without_garbage_collection():
                    globals()[name] = getattr(_import_module(f"rewardline._pipeline.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'rewardline' has no attribute {name!r}")
