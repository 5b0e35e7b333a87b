"""Grading for the `math` rule: is a completion's final answer the reference?"""

from rewardline._workers.rules.math.grading import Grade, grade, warm_up
from rewardline._workers.rules.math.references import BadReference

__all__ = ["BadReference", "Grade", "grade", "warm_up"]
