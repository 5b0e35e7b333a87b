"""ROLL's reward worker, rollout loop and agentic pipeline. See docs/trainers/roll.md."""

from typing import TYPE_CHECKING, Any

from rewardline._pipeline.trainers.roll.workers import RewardWorker, RolloutLoop

if TYPE_CHECKING:
    from rewardline._pipeline.trainers.roll.agentic import AgenticPipeline

__all__ = ["AgenticPipeline", "RewardWorker", "RolloutLoop"]


def __getattr__(name: str) -> Any:
    if name != "AgenticPipeline":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from rewardline._pipeline.trainers.roll.agentic import AgenticPipeline  # it imports ROLL's environments

    return AgenticPipeline
