"""AReaL's workflows, with a rubric in place of a reward function. See docs/trainers/areal.md."""

from rewardline._pipeline.trainers.areal.workflow import TurnWorkflow, Workflow

__all__ = ["TurnWorkflow", "Workflow"]
