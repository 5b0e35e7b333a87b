"""How long a trainer waits for advantages after its last rollout, against the least that it could.

python -m ops.benchmarks.trainer_wait
"""

import argparse
import asyncio
import random
import statistics
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from ops.harness.deployment import Deployment, rubric
from ops.harness.servers import JudgeSim, judge_sim, postgres_server, redis_server
from rewardline import AsyncClient

GROUPS, GROUP_SIZE = 12, 8
ARRIVAL_SECONDS = 2
SHARE_RIGHT = 0.6
JUDGE = {"latency": 0.4, "sigma": 0.6}  # one call in a hundred takes over 1.6 s
QUALITY = 5
REASONING = "We work through each step in turn, and then check the result. " * 16
SETUPS = {"embedded": "Embedded", "shared": "Redis and PostgreSQL"}


@dataclass(frozen=True)
class Rollout:
    step: int
    group: int
    position: int
    right: bool

    @property
    def name(self) -> str:
        return f"{self.step}_{self.group}_{self.position}"

    @property
    def _number(self) -> int:
        return self.step * GROUPS + self.group + 2

    def task(self) -> dict[str, Any]:
        """Half of the groups are math, and half code."""
        n = self._number
        if self.group % 2:
            return {"rubric": "math", "prompt": f"Divide {n} by 7.", "reference": rf"\frac{{{n}}}{{7}}"}
        tests = [f"assert scale({x}) == {x * n}" for x in range(6)]
        return {"rubric": "code", "prompt": f"Write scale(x), which is {n}x.", "reference": tests}

    def completion(self) -> str:
        """No two are alike, so no program's result and no verdict is cached."""
        n = self._number + (0 if self.right else self.position + 1)
        if self.group % 2:
            answer = rf"So it is \boxed{{\frac{{{2 * n}}}{{14}}}}."
        else:
            answer = f"```python\ndef scale(x):  # {self.name}\n    return x * {n}\n```"
        return f"name={self.name} quality={QUALITY}\n{REASONING}\n{answer}"


@dataclass(frozen=True)
class Wait:
    seconds: float
    needed: float


def config(url: str) -> dict[str, Any]:
    judge = {"type": "judge", "endpoints": "main", "prompt": "{{ completion }}", "scale": [0, 10]}
    return {
        "endpoints": {"main": {"url": url, "model": "simulated-judge"}},
        "rubrics": {
            kind: rubric("grpo", correct={"type": kind}, quality=judge | {"when": "correct == 1"})
            for kind in ("math", "code")
        },
    }


def parcels_of(step: int, size: int) -> list[tuple[float, list[Rollout]]]:
    """The rollouts that are handed over together, and how long after the step's start."""
    chance = random.Random(step)
    rollouts = [
        Rollout(step, group, position, chance.random() < SHARE_RIGHT)
        for group in range(GROUPS)
        for position in range(GROUP_SIZE)
    ]
    return [
        (chance.uniform(0, ARRIVAL_SECONDS), rollouts[start : start + size])
        for start in range(0, len(rollouts), size)
    ]


async def hand_over(client: AsyncClient, rollouts: list[Rollout], at: float) -> None:
    await asyncio.sleep(at - time.monotonic())
    first, texts = rollouts[0], [rollout.completion() for rollout in rollouts]
    if len(rollouts) == GROUP_SIZE:
        await client.submit([first.task() | {"id": first.group, "completions": texts}], step=first.step)
    else:
        place: Any = {"group": first.group, "size": GROUP_SIZE, "position": first.position}
        await client.score(**first.task(), completion=texts[0], step=first.step, **place)


async def train_step(client: AsyncClient, step: int, size: int) -> tuple[dict[Rollout, float], float]:
    """When each rollout was due to be handed over, and when the advantages were in hand."""
    parcels, began = parcels_of(step, size), time.monotonic()
    await asyncio.gather(*(hand_over(client, rollouts, began + after) for after, rollouts in parcels))
    results = await (await client.collect(range(GROUPS), step=step)).wait()
    ended = time.monotonic()
    arrivals = {rollout: began + after for after, rollouts in parcels for rollout in rollouts}
    for rollout in arrivals:
        result = results[rollout.group]
        assert result.advantages and result.rewards[rollout.position] == rollout.right * (1 + QUALITY / 10)
    return arrivals, ended


def judge_seconds(calls: list[tuple[float, float]]) -> float:
    """From a question's first call to the earliest reply that it or a hedge could give."""
    return min((began - calls[0][0] + seconds for began, seconds in calls), default=0)


async def measure(stack: Deployment, sim: JudgeSim, steps: int, size: int) -> list[Wait]:
    async with stack.async_client() as client:
        await train_step(client, 0, size)  # warms the workers up
        timed = [await train_step(client, step, size) for step in range(1, steps + 1)]
    calls = sim.times()
    query = "SELECT step, group_id, position, work_seconds FROM component_scores WHERE component = 'correct'"
    checks = {f"{step}_{group}_{position}": seconds for step, group, position, seconds in stack.sql(query)}
    waits = []
    for arrivals, ended in timed:
        last = max(arrivals.values())
        soonest = max(
            arrival + checks[rollout.name] + judge_seconds(calls.get(rollout.name, []))
            for rollout, arrival in arrivals.items()
        )
        waits.append(Wait(ended - last, soonest - last))
    return waits


def waits_on(setup: str, steps: int, size: int) -> list[Wait]:
    with ExitStack() as servers:
        sim = servers.enter_context(judge_sim(timed=True, **JUDGE))
        urls = {}
        if setup == "shared":
            urls["database_url"] = servers.enter_context(postgres_server()).new_database()
            urls["broker_url"] = f"{servers.enter_context(redis_server()).url}/0"
        folder = servers.enter_context(tempfile.TemporaryDirectory())
        stack = servers.enter_context(Deployment(folder, config(sim.url), **urls))
        if urls:
            stack.start_workers("rules", "code", "judge", "aggregator")
        return asyncio.run(measure(stack, sim, steps, size))


def median_and_95th(values: list[float], form: str) -> str:
    cuts = statistics.quantiles(values, n=20, method="inclusive")
    return f"{cuts[9]:{form}} / {cuts[18]:{form}}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--setups", nargs="+", choices=SETUPS, default=list(SETUPS))
    parser.add_argument("--steps", type=int, default=25, help="for each setup, at least 2")
    parser.add_argument("--whole-groups", action="store_true", help="`submit` each group, not `score`")
    options = parser.parse_args()
    print("| Median / 95th percentile | Wait, ms | Slowest chain, ms | Overhead, ms | Ratio |")
    print("|---|---|---|---|---|")
    for setup in options.setups:
        waits = waits_on(setup, options.steps, GROUP_SIZE if options.whole_groups else 1)
        cells = [
            median_and_95th([1000 * each.seconds for each in waits], ",.0f"),
            median_and_95th([1000 * each.needed for each in waits], ",.0f"),
            median_and_95th([1000 * (each.seconds - each.needed) for each in waits], ",.0f"),
            median_and_95th([each.seconds / each.needed for each in waits], ".2f"),
        ]
        print(f"| {SETUPS[setup]} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
