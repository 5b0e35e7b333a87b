"""Rewards and advantages for reinforcement learning on language models. These names are the public API."""

from pipeline.client.awaited import AsyncBatch, AsyncClient
from pipeline.client.blocking import Batch, Client
from pipeline.client.lending import GpuLoan
from pipeline.errors import ConfigError, InputError, RewardlineError
from pipeline.groups import Group
from pipeline.results import ComponentResult, GroupResult, RolloutResult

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
]
