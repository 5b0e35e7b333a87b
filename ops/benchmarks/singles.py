"""1,000 concurrent single-rollout calls, against one `submit` of as many rollouts.

python -m ops.benchmarks.singles [--rounds N] [--database sqlite|postgresql] [--rubric math|format]
"""

import argparse
import asyncio
import itertools
import resource
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import aiohttp
import redis

from ops.harness.deployment import Deployment, rubric
from ops.harness.gateway import TOKEN, Gateway
from ops.harness.servers import postgres_server, redis_server
from rewardline import AsyncClient

CALLS, SIZE = 1000, 8
LAYOUT = {"type": "format", "pattern": "boxed"}
# `format` costs next to nothing, so that rubric shows the most overhead there can be.
CONFIG = {
    "rubrics": {"math": rubric("grpo", correct={"type": "math"}), "format": rubric("grpo", layout=LAYOUT)}
}
WORKING = "First we add the tens, then the ones, and then we check the sum. " * 15
_steps = itertools.count()

Rollouts = list[dict[str, Any]]
Way = Callable[[Rollouts], Awaitable[list[Any]]]


def fresh_rollouts(rubric: str) -> Rollouts:
    step = next(_steps)
    return [
        {
            "prompt": f"What is {step * CALLS} + {n // SIZE}?",
            "completion": rf"{WORKING}That gives \boxed{{{step * CALLS + n // SIZE + n % SIZE}}}.",
            "reference": str(step * CALLS + n // SIZE),
            "step": step,
            "rubric": rubric,
            "group": n // SIZE,
            "size": SIZE,
            "position": n % SIZE,
        }
        for n in range(CALLS)
    ]


async def submit(client: AsyncClient, rollouts: Rollouts) -> list[Any]:
    groups = [
        {key: rollouts[at][key] for key in ("prompt", "reference", "step", "rubric")}
        | {"completions": [each["completion"] for each in rollouts[at : at + SIZE]]}
        for at in range(0, CALLS, SIZE)
    ]
    return [reward for result in await (await client.submit(groups)).wait() for reward in result.rewards]


async def score(client: AsyncClient, rollouts: Rollouts) -> list[Any]:
    return [one.reward for one in await asyncio.gather(*(client.score(**each) for each in rollouts))]


async def post(session: aiohttp.ClientSession, rollouts: Rollouts) -> list[Any]:
    async def one(rollout: dict[str, Any]) -> Any:
        async with session.post("/v1/score", json=rollout) as response:
            return (await response.json())["reward"]

    return await asyncio.gather(*map(one, rollouts))


async def measure(stack: Deployment, gateway: Gateway, broker: redis.Redis, rubric: str, rounds: int) -> None:
    def tasks_sent() -> int:
        stats: Any = broker.info("commandstats")
        return int(stats.get("cmdstat_lpush", {}).get("calls", 0))

    async with (
        stack.async_client() as local,
        AsyncClient(url=gateway.url, token=TOKEN) as remote,
        aiohttp.ClientSession(
            gateway.url, headers={"Authorization": f"Bearer {TOKEN}"}, connector=aiohttp.TCPConnector(limit=0)
        ) as session,
    ):
        ways: dict[str, Way] = {
            "submit": partial(submit, local),
            "local": partial(score, local),
            "remote": partial(score, remote),
            "post": partial(post, session),
        }
        taken: dict[str, list[tuple[float, int]]] = {name: [] for name in ways}
        for _ in range(1 + rounds):  # in turn, so that a busy spell falls on all alike; the first warms up
            for name, way in ways.items():
                rollouts, tasks, started = fresh_rollouts(rubric), tasks_sent(), time.perf_counter()
                rewards = await way(rollouts)
                seconds = time.perf_counter() - started
                assert rewards == [rubric == "format" or each["position"] == 0 for each in rollouts]
                await asyncio.sleep(0.2)  # the aggregator finishes
                taken[name].append((seconds, tasks_sent() - tasks))
    rates = {
        name: CALLS / statistics.median(seconds for seconds, _ in each[1:]) for name, each in taken.items()
    }
    baseline = next(iter(rates.values()))
    cells = [f"{rate:,.0f} ({rate / baseline:.2f})" for rate in rates.values()]
    most_tasks = max(statistics.median(tasks for _, tasks in each[1:]) for each in taken.values())
    store = "SQLite" if stack.database.file else "PostgreSQL"
    print(f"| {store}, `{rubric}` | {' | '.join(cells)} | {most_tasks:.0f} |", flush=True)


@contextmanager
def database(kind: str) -> Iterator[str]:
    if kind == "sqlite":
        yield ""
    else:
        with postgres_server() as postgres:
            yield postgres.new_database()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--database", choices=["sqlite", "postgresql"], action="append")
    parser.add_argument("--rubric", choices=list(CONFIG["rubrics"]), action="append")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    print("| | `submit` | `AsyncClient(config)` | `AsyncClient(url=...)` | `POST /v1/score` | most tasks |")
    print("|---|---|---|---|---|---|")
    for kind in options.database or ["sqlite", "postgresql"]:
        with (
            redis_server() as broker,
            database(kind) as url,
            tempfile.TemporaryDirectory() as folder,
            Deployment(folder, CONFIG, "", url, f"{broker.url}/0") as stack,
        ):
            stack.start_workers("rules", "aggregator")
            gateway = Gateway(stack)
            for name in options.rubric or CONFIG["rubrics"]:
                asyncio.run(measure(stack, gateway, redis.Redis.from_url(broker.url), name, options.rounds))


if __name__ == "__main__":
    main()
