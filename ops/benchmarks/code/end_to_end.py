"""Rollouts a second from `submit` to advantages on the embedded stack, and the code worker's memory."""

import tempfile
import time
from collections import deque
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

import psutil

from ops.benchmarks.code.speed import GROUP_SIZE, distinct, quick_cases
from ops.harness.code_worker import direct_code_worker
from ops.harness.deployment import Deployment, rubric
from rewardline import Batch

GROUPS_IN_A_STEP = 125


def _resident_mb(deployment: Deployment) -> float:
    """Of the worker, its runners and their servers. A program's process is gone too soon to count."""
    [worker] = [
        each
        for each in deployment.processes()
        if each.info["cmdline"][3:5] == ["rewardline._workers", "code"]
    ]
    total = 0
    for process in [worker, *worker.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            if process.cmdline() != psutil.Process(process.ppid()).cmdline():
                total += process.memory_info().rss
    return total / 2**20


def end_to_end(data: Path, rollouts: int, files: list[str], different: int) -> None:
    with direct_code_worker() as worker:
        cases = cycle([case for name in files for case in quick_cases(worker, data / f"{name}.jsonl")])
    config = {"rubrics": {"default": rubric(tests={"type": "code"})}}
    step_size = GROUPS_IN_A_STEP * GROUP_SIZE
    steps = max(2, rollouts // step_size)
    with tempfile.TemporaryDirectory() as folder, Deployment(folder, config) as deployment:
        client = deployment.client()

        def submit(step: int) -> Batch:
            groups = [
                {"prompt": "", "reference": case["reference"]}
                | {
                    "completions": [distinct(case["program"]) for _ in range(different)]
                    * (GROUP_SIZE // different)
                }
                for case in islice(cases, GROUPS_IN_A_STEP)
            ]
            return client.submit(groups, step=step)

        submit(0).wait()
        started, batches = time.perf_counter(), deque([submit(1)])
        for step in range(1, steps + 1):
            if step < steps:
                batches.append(submit(step + 1))
            assert all(reward == 1 for group in batches.popleft().wait() for reward in group.rewards)
            if step % max(1, steps // 10) == 0:
                rate = step * step_size / (time.perf_counter() - started)
                print(
                    f"{step * step_size:7} rollouts {rate:6.0f} a second {_resident_mb(deployment):7.1f} MB",
                    flush=True,
                )
