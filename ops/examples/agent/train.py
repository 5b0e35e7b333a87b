"""Teach the policy of corridor.py to get out, with one of the rubrics in rewards.yaml.

python -m ops.examples.agent.train [rollout | position | state]
"""

import asyncio
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from statistics import fmean

import numpy as np

from ops.examples.agent.corridor import ROOMS, SIGNS, Policy, play
from rewardline import AsyncClient, Group

CONFIG = Path(__file__).with_name("rewards.yaml")
STEPS, GROUPS, GROUP_SIZE = 30, 2, 8


async def train(
    client: AsyncClient, rubric: str, seed: int = 0, learning_rate: float = 0.3, steps: int = STEPS
) -> AsyncIterator[float]:
    """Yields the mean reward of each step."""
    policy, corridors = Policy(seed, learning_rate), np.random.default_rng([seed, 0])
    for step in range(steps):
        groups, moves, lengths = [], [], []
        for _ in range(GROUPS):
            signs = corridors.choice(SIGNS, ROOMS, replace=False).tolist()
            episodes = [play(policy, signs) for _ in range(GROUP_SIZE)]
            moves += [move for _, _, own in episodes for move in own]
            lengths += [len(own) for _, _, own in episodes]
            groups.append(
                Group(
                    prompt=f"Find the way out. The sign says {signs[0]}.",
                    completions=[messages for messages, _, _ in episodes],
                    extras=[{"states": rooms} for _, rooms, _ in episodes],
                )
            )
        results = await (await client.submit(groups, step=step, rubric=rubric)).wait()
        by_turn = [each for result in results for each in result.turn_advantages or []]
        if not by_turn:
            by_rollout = [each for result in results for each in result.advantages or []]
            by_turn = [[advantage] * length for advantage, length in zip(by_rollout, lengths, strict=True)]
        policy.update(moves, [advantage for turns in by_turn for advantage in turns])
        yield fmean(reward for result in results for reward in result.rewards if reward is not None)


async def main(rubric: str = "state") -> None:
    async with AsyncClient(CONFIG) as client:
        step = 0
        async for reward in train(client, rubric):
            print(f"step {step:2}  reward {reward:.2f}")
            step += 1
        print(f"The run is {client.run}.")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
