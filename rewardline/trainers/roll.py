"""ROLL's reward worker and rollout loop. See docs/trainers/roll.md."""

from rewardline._pipeline.trainers.roll.workers import RewardWorker, RolloutLoop

__all__ = ["RewardWorker", "RolloutLoop"]
