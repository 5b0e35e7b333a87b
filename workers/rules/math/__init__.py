"""Grading for the `math` rule: is a completion's final answer the reference?"""

from workers.rules.math.grading import BadReference, Grade, grade, warm_up

__all__ = ["BadReference", "Grade", "grade", "warm_up"]
