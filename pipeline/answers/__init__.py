"""Grading for the `math` rule: is a completion's final answer the reference?"""

from rewardline._pipeline.answers.grading import Grade, grade, warm_up
from rewardline._pipeline.answers.references import BadReference

__all__ = ["BadReference", "Grade", "grade", "warm_up"]
