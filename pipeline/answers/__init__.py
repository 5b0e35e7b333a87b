"""Finds a completion's final answer, for `math`, `choice` and `match`, and grades one that is maths."""

from rewardline._pipeline.answers.grading import Grade, grade, warm_up
from rewardline._pipeline.rollouts.decoding import BadReference

__all__ = ["BadReference", "Grade", "grade", "warm_up"]
