"""A training loop that scores step n while it generates step n + 1, with dynamic sampling.

python -m ops.examples.async_loop.train
"""

import argparse
import asyncio
import math
import time
from pathlib import Path

from ops.examples.async_loop.toy_policy import ToyPolicy
from rewardline import AsyncBatch, AsyncClient, GroupResult

CONFIG = Path(__file__).with_name("rewards.yaml")
TRAINED_ON, MOST_ROUNDS = 10, 5
# Sampling more is the one wait that nothing hides, so each round asks for more than it should need.
MARGIN = 1.3


def is_flat(result: GroupResult) -> bool:
    """All right or all wrong. Whatever its other components say, it teaches nothing about being right."""
    scores = zip(result.components["correct"].scores, result.mask, strict=True)
    return len({score for score, counts in scores if counts}) < 2


class Loop:
    def __init__(self, client: AsyncClient, policy: ToyPolicy) -> None:
        self.client, self.policy = client, policy
        self.generating = 0.0
        self.dropped = 0
        self.share_kept = 1.0

    async def train(self, steps: int, overlap: bool) -> None:
        """With `overlap`, a step's rollouts come from the policy of one update earlier."""
        ahead = None
        for step in range(steps):
            batch = ahead or await self.sample(step, TRAINED_ON)
            ahead = await self.sample(step + 1, TRAINED_ON) if overlap and step + 1 < steps else None
            if kept := await self.fill(step, batch):
                # Nothing is scored again, and GDPO's batch-wide scaling runs over just these groups.
                collected = await self.client.collect(kept, step=step)
                self.policy.update(await collected.wait())

    async def sample(self, step: int, wanted: int) -> AsyncBatch:
        started = time.perf_counter()
        sampled = await self.policy.generate(math.ceil(MARGIN * wanted / max(self.share_kept, 0.2)))
        self.generating += time.perf_counter() - started
        return await self.client.submit(sampled, step=step)

    async def fill(self, step: int, batch: AsyncBatch) -> list[str]:
        """Drop the flat groups, and sample more until there are enough."""
        kept: list[str] = []
        for rounds in range(1, MOST_ROUNDS + 1):
            results = await batch.wait()
            kept += [result.id for result in results if not is_flat(result)]
            flat = sum(map(is_flat, results))
            self.dropped += flat
            self.share_kept += (1 - flat / len(results) - self.share_kept) / 4
            if len(kept) >= TRAINED_ON or rounds == MOST_ROUNDS:
                break
            batch = await self.sample(step, TRAINED_ON - len(kept))
        return kept[:TRAINED_ON]


async def main(steps: int, seconds_a_group: float) -> None:
    print("| scoring | seconds | waiting for rewards | flat groups dropped | skill, from -1 |")
    print("|---|---|---|---|---|")
    async with AsyncClient(CONFIG) as first:  # holds the workers, and spares both runs their start
        await Loop(first, ToyPolicy(0)).train(1, overlap=False)
        for name, overlap in ("inline", False), ("overlapped", True):
            async with AsyncClient(CONFIG, run=f"{first.run}-{name}") as client:
                loop, started = Loop(client, ToyPolicy(seconds_a_group)), time.perf_counter()
                await loop.train(steps, overlap)
                seconds = time.perf_counter() - started
            waiting = 1 - loop.generating / seconds
            print(f"| {name} | {seconds:.1f} | {waiting:.0%} | {loop.dropped} | {loop.policy.skill:.2f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--seconds-a-group", type=float, default=0.1, help="how long generating one takes")
    asyncio.run(main(**vars(parser.parse_args())))
