"""AReaL's workflow, with a rubric in place of a reward function. See docs/trainers/areal.md."""

from rewardline._pipeline.trainers.areal.workflow import Workflow

__all__ = ["Workflow"]
