"""A judge worker or several, an aggregator, Redis and a store, and what one step through them takes."""

import math
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

import psutil

from ops.benchmarks.judges.questions import FILLER, TOP_QUALITY, Question
from ops.harness.deployment import Deployment, group, rubric
from ops.harness.servers import judge_sim, postgres_server, redis_server

GROUP_SIZE = 16
IN_FLIGHT = 256
ANSWER = FILLER * 14  # about 1,000 characters
_serial = count()


@dataclass(frozen=True)
class Step:
    rate: float
    """Rollouts a second, from the call of `submit` until the results are in hand."""
    cpu_ms: dict[str, float]
    """For one rollout, in each part."""
    judge_worker_mb: float
    aggregator_mb: float


def distinct_questions(rollouts: int) -> list[Question]:
    numbers = [next(_serial) for _ in range(rollouts)]
    return [Question(f"Answer {n}. {ANSWER} quality={n % TOP_QUALITY}", n % TOP_QUALITY) for n in numbers]


class Fleet:
    def __init__(self, deployment: Deployment, judge_workers: int) -> None:
        self.deployment = deployment
        *judges, aggregator = deployment.start_workers(*["judge"] * judge_workers, "aggregator")
        self._judges = [psutil.Process(each.pid) for each in judges]
        self._aggregator = psutil.Process(aggregator.pid)
        self._client, self._steps = deployment.client(), count()

    def step(self, rollouts: int) -> Step:
        questions = distinct_questions(rollouts)
        texts = [question.text for question in questions]
        groups = [group(*texts[start : start + GROUP_SIZE]) for start in range(0, rollouts, GROUP_SIZE)]
        with _peak_memory([self._aggregator, *self._judges]) as peaks:
            cpu_before, started = self._cpu_seconds(), time.perf_counter()
            results = self._client.submit(groups, step=next(self._steps)).wait()
            seconds, cpu = time.perf_counter() - started, self._cpu_seconds()
        rewards = [reward for result in results for reward in result.rewards]
        for reward, question in zip(rewards, questions, strict=True):
            assert reward is not None and math.isclose(reward * TOP_QUALITY, question.quality)
        spent = {part: 1000 * (cpu[part] - cpu_before[part]) / rollouts for part in cpu}
        return Step(rollouts / seconds, spent, max(peaks[1:]), peaks[0])

    def _cpu_seconds(self) -> dict[str, float]:
        ours = psutil.Process().children(recursive=True)
        parts = {
            "judge worker": self._judges,
            "aggregator": [self._aggregator],
            "PostgreSQL": [each for each in ours if _name(each) == "postgres"],
            "Redis": [each for each in ours if _name(each) == "redis-server"],
        }
        return {part: sum(map(_cpu, each)) for part, each in parts.items()} | {"client": time.process_time()}


@contextmanager
def fleet(store: str, judge_workers: int = 1, call_seconds: float = 0, **limits: int) -> Iterator[Fleet]:
    with ExitStack() as stack:
        sim = stack.enter_context(judge_sim(latency=call_seconds))
        urls = {"broker_url": stack.enter_context(redis_server()).url}
        if store == "PostgreSQL":
            urls["database_url"] = stack.enter_context(postgres_server()).new_database()
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        ready = Fleet(
            stack.enter_context(Deployment(folder, _config(sim.url, limits), **urls)), judge_workers
        )
        ready.step(256 * judge_workers)
        yield ready
        assert sim.count("repeated") <= sim.count() / 20, "more than hedging repeats"


def _config(url: str, limits: dict[str, int]) -> dict[str, Any]:
    endpoint = {"url": url, "model": "simulated-judge", "max_concurrency": IN_FLIGHT, **limits}
    judge = {"type": "judge", "endpoints": ["sim"], "prompt": "{{ completion }}", "scale": [0, TOP_QUALITY]}
    return {"endpoints": {"sim": endpoint}, "rubrics": {"default": rubric("grpo", quality=judge)}}


def _name(process: psutil.Process) -> str:
    with suppress(psutil.Error):
        return process.name()
    return ""


def _cpu(process: psutil.Process) -> float:
    """With its ended children, such as PostgreSQL's vacuum workers."""
    with suppress(psutil.Error):
        return sum(process.cpu_times()[:4])
    return 0


@contextmanager
def _peak_memory(processes: list[psutil.Process]) -> Iterator[list[float]]:
    peaks, done = [0.0] * len(processes), threading.Event()

    def watch() -> None:
        while not done.wait(0.1):
            peaks[:] = [
                max(peak, each.memory_info().rss / 1e6) for peak, each in zip(peaks, processes, strict=True)
            ]

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield peaks
    finally:
        done.set()
