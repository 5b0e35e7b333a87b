"""Rollout allocation without a store: the solver, and VIP's predictor. See docs/reference/allocation.md."""

from rewardline._pipeline.allocation.gaussian_process import GaussianProcess
from rewardline._pipeline.allocation.solver import allocate

__all__ = ["GaussianProcess", "allocate"]
