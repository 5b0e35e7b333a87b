"""Rollout allocation without a store: the solver, and VIP's predictor. See docs/allocation.md."""

from pipeline.allocation.gaussian_process import GaussianProcess
from pipeline.allocation.solver import allocate

__all__ = ["GaussianProcess", "allocate"]
