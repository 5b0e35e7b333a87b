"""In place of a language model: it multiplies, as well as its one parameter allows, and takes its time."""

import asyncio
import math
import random
from itertools import count

from rewardline import Group, GroupResult

GROUP_SIZE = 8
LEARNING_RATE = 0.3


class ToyPolicy:
    def __init__(self, seconds_a_group: float) -> None:
        self.skill = -1.0
        self._seconds_a_group = seconds_a_group
        self._random, self._ids = random.Random(0), count()
        self._gradients: dict[str, list[float]] = {}

    async def generate(self, groups: int) -> list[Group]:
        sampled = [self._group(str(next(self._ids))) for _ in range(groups)]
        await asyncio.sleep(groups * self._seconds_a_group)
        return sampled

    def update(self, results: list[GroupResult]) -> None:
        """The policy gradient. A masked rollout's advantage is 0."""
        terms = [
            advantage * gradient
            for result in results
            for advantage, gradient in zip(result.advantages or [], self._gradients[result.id], strict=True)
        ]
        self.skill += LEARNING_RATE * sum(terms) / len(terms)

    def _group(self, id: str) -> Group:
        a, b = self._random.randrange(2, 100), self._random.randrange(2, 100)
        chance = 1 / (1 + math.exp((a + b - 100) / 25 - self.skill))
        right = [self._random.random() < chance for _ in range(GROUP_SIZE)]
        self._gradients[id] = [each - chance for each in right]
        openings = self._random.choices([f"{a} * {b} = ", "It is "], k=GROUP_SIZE)
        answers = [a * b if each else a * b + 10 for each in right]
        completions = [f"{text}\\boxed{{{answer}}}" for text, answer in zip(openings, answers, strict=True)]
        return Group(id=id, prompt=f"What is {a} * {b}?", completions=completions, reference=str(a * b))
