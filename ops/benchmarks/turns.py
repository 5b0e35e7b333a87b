"""What turns cost from 20 to 200 of them, and what a rubric without turns costs beside an older checkout.

git worktree add /tmp/before COMMIT
python -m ops.benchmarks.turns --baseline /tmp/before
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import psutil

import rewardline
from ops.harness.deployment import COMMAND, Deployment, group
from ops.harness.servers import redis_server

GROUP_SIZE, GROUPS_WITH_TURNS, PLAIN_GROUPS = 8, 24, 512
TURNS, ROUNDS_WITH_TURNS, PLAIN_ROUNDS = (20, 60, 200), 3, 5
FUNCTIONS = """
def each(turns):
    return [int(turn[:2], 16) for turn in turns]

def whole(completion):
    return int(completion[:2], 16)
"""
WITH_TURNS = {
    "components": {"n": {"type": "function", "function": "each", "scope": "turn"}},
    "advantage": {"turns": {"gamma": 0.95}},
}
PLAIN = {"components": {"n": {"type": "function", "function": "whole"}}}
# It runs on either checkout, so it uses only public names.
PLAIN_TRAINER = """
import json, sys, time
import rewardline

print(rewardline.__file__, flush=True)
with rewardline.Client("rewards.yaml") as client:
    for groups in map(json.loads, sys.stdin):
        started = time.perf_counter()
        results = client.submit(groups).wait()
        seconds = time.perf_counter() - started
        assert all(each.status == "done" for each in results)
        print(seconds, flush=True)
"""


@contextmanager
def stack(rubric: dict[str, Any], **variables: str) -> Iterator[Deployment]:
    """On SQLite and Redis."""
    config = {
        "functions": {name: f"functions.py:{name}" for name in ("each", "whole")},
        "rubrics": {"default": rubric},
    }
    with (
        tempfile.TemporaryDirectory() as folder,
        redis_server() as redis,
        Deployment(folder, config, FUNCTIONS, "", redis.url, **variables) as deployment,
    ):
        yield deployment


def text() -> str:
    return random.randbytes(100).hex()


def transcript(turns: int) -> list[dict[str, str]]:
    return [{"role": role, "content": text()} for _ in range(turns) for role in ("assistant", "tool")]


def cpu_seconds(pid: int) -> float:
    worker = psutil.Process(pid)
    return sum(sum(each.cpu_times()[:4]) for each in (worker, *worker.children(recursive=True)))


def step_with_turns(deployment: Deployment, client: rewardline.Client, turns: int) -> list[float]:
    """Seconds: the rules worker's CPU, the aggregator's, and from `submit` to the results."""
    groups = [group(*(transcript(turns) for _ in range(GROUP_SIZE))) for _ in range(GROUPS_WITH_TURNS)]

    def clocks() -> list[float]:
        return [*(cpu_seconds(worker.pid) for worker in deployment.workers), time.perf_counter()]

    before = clocks()
    results = client.submit(groups).wait()
    after = clocks()
    assert all(each.status == "done" for each in results)
    assert {len(rollout) for each in results for rollout in each.turn_advantages or [[]]} == {turns}
    return [end - start for start, end in zip(before, after, strict=True)]


def growth() -> None:
    print("| turns | function, CPU ms a rollout | aggregator, CPU ms a rollout | whole step, ms a rollout |")
    print("|---|---|---|---|")
    with stack(WITH_TURNS) as deployment:
        deployment.start_workers("rules", "aggregator")
        client = deployment.client()
        step_with_turns(deployment, client, TURNS[0])
        rounds = [
            {n: step_with_turns(deployment, client, n) for n in TURNS} for _ in range(ROUNDS_WITH_TURNS)
        ]
    rollouts = GROUPS_WITH_TURNS * GROUP_SIZE
    costs = {
        n: [statistics.median(each[n][part] for each in rounds) * 1000 / rollouts for part in range(3)]
        for n in TURNS
    }
    for turns, parts in costs.items():
        print(f"| {turns} | {' | '.join(f'{each:.2f}' for each in parts)} |")
    ratios = (f"{most / least:.1f}x" for least, most in zip(costs[TURNS[0]], costs[TURNS[-1]], strict=True))
    print(f"| {TURNS[-1]} over {TURNS[0]}; linear is {TURNS[-1] // TURNS[0]}x | {' | '.join(ratios)} |")


@contextmanager
def plain_steps(checkout: Path) -> Iterator[Iterator[list[float]]]:
    """One step after another on that checkout's code: each process's CPU seconds, and the step's."""
    with tempfile.TemporaryDirectory() as links:
        Path(links, "rewardline_migrations").symlink_to(checkout / "migrations")
        with stack(PLAIN, PYTHONPATH=os.pathsep.join([str(checkout), links])) as deployment:
            deployment.run("migrate", check=True)
            worker = [*COMMAND, "worker", "--config", "rewards.yaml", "--kind"]
            workers = [
                deployment.spawn([*worker, kind], stderr=subprocess.DEVNULL)
                for kind in ("rules", "aggregator")
            ]
            trainer = subprocess.Popen(
                [sys.executable, "-P", "-c", PLAIN_TRAINER],
                env=deployment.env,
                cwd=deployment.folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            assert trainer.stdin and trainer.stdout
            asked, answered = trainer.stdin, trainer.stdout
            assert Path(answered.readline().strip()).parents[1] == checkout

            def step() -> list[float]:
                groups = [group(*(text() for _ in range(GROUP_SIZE))) for _ in range(PLAIN_GROUPS)]
                before = {each.pid: cpu_seconds(each.pid) for each in (*workers, trainer)}
                print(json.dumps(groups), file=asked, flush=True)
                seconds = float(answered.readline())
                return [*(cpu_seconds(pid) - used for pid, used in before.items()), seconds]

            with trainer:
                step()
                yield iter(step, None)


def without_turns(baseline: Path) -> None:
    with ExitStack() as running:
        checkouts = (baseline, Path(__file__).parents[2])
        steps = [running.enter_context(plain_steps(each.resolve())) for each in checkouts]
        rounds = [[next(each) for each in steps] for _ in range(PLAIN_ROUNDS)]
    print("\n| without turns, µs a rollout | baseline | now | ratio | its range over the rounds |")
    print("|---|---|---|---|---|")
    for at, name in enumerate(["rules worker, CPU", "aggregator, CPU", "client, CPU", "whole step"]):
        before, now = (
            [each[at] * 1e6 / (PLAIN_GROUPS * GROUP_SIZE) for each in side]
            for side in zip(*rounds, strict=True)
        )
        ratios = sorted(new / old for old, new in zip(before, now, strict=True))
        print(
            f"| {name} | {statistics.median(before):.0f} | {statistics.median(now):.0f} | "
            f"{statistics.median(ratios):.2f} | {ratios[0]:.2f} to {ratios[-1]:.2f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--baseline", type=Path, help="a checkout to compare with; without it, only growth")
    options = parser.parse_args()
    growth()
    if options.baseline:
        without_turns(options.baseline)


if __name__ == "__main__":
    main()
