"""The prompts of a row. Each is distinct, and holds the verdict that the simulator will give."""

import random
from collections.abc import Callable
from dataclasses import dataclass

from ops.benchmarks.judges.scenarios import Scenario

GROUP_SIZE = 8
TOP_QUALITY = 100
CHARACTERS_PER_TOKEN = 4  # the simulator's rule
FILLER = "The answer works through each step in turn, and then checks the result. "

Verdicts = dict[int, float | None]
"""By question number. None is a failure; a question still open when time ran out is absent."""
Ask = Callable[[float], Verdicts]
"""Puts every question to a client that is ready, and waits at most so many seconds."""


@dataclass(frozen=True)
class Question:
    text: str
    quality: int


def questions_for(scenario: Scenario, scale: float) -> list[Question]:
    chance = random.Random(0)
    groups = max(scenario.workers, round(scenario.verdicts * scale / GROUP_SIZE))
    questions = []
    for number in range(groups * GROUP_SIZE):
        quality = chance.randint(0, TOP_QUALITY)
        length = chance.randint(*scenario.prompt_tokens) * CHARACTERS_PER_TOKEN
        filler = (FILLER * (length // len(FILLER) + 1))[:length]
        questions.append(Question(f"Rate answer {number}. {filler} quality={quality}", quality))
    return questions
