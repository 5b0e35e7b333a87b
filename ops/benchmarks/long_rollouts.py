"""A step of 512 x 16 completions of 120 kB, and a tenth of it, while every core is kept busy.

python -m ops.benchmarks.long_rollouts
"""

import os
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress

import psutil

from ops.harness.deployment import Deployment, group, rubric
from ops.harness.servers import postgres_server, redis_server

GROUPS, GROUP_SIZE, CHARACTERS = 512, 16, 120_000
FUNCTIONS = "def size(completion):\n    return len(completion)"
CONFIG = {
    "functions": {"size": "functions.py:size"},
    "rubrics": {
        "default": rubric(
            size={"type": "function", "function": "size"}, correct={"type": "format", "pattern": "boxed"}
        )
        | {"reward": "size + correct"}
    },
}


def completion() -> str:
    words = random.randbytes(CHARACTERS // 2).hex(" ", 4)
    return words[: CHARACTERS - 10] + r" \boxed{4}"


def peak_mb(pid: int) -> int:
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) // 1024


def step(deployment: Deployment, count: int) -> tuple[float, int]:
    """Its seconds, and the client's memory beyond the input."""
    client = deployment.client(f"{count} groups")
    groups = [group(*(completion() for _ in range(GROUP_SIZE)), reference="4") for _ in range(count)]
    with open("/proc/self/clear_refs", "w") as peak:
        peak.write("5")
    before, started = peak_mb(os.getpid()), time.perf_counter()
    results = client.submit(groups).wait()
    assert [each.rewards for each in results] == [[CHARACTERS + 1] * GROUP_SIZE] * count
    return time.perf_counter() - started, peak_mb(os.getpid()) - before


def measure(deployment: Deployment) -> str:
    workers = deployment.start_workers("rules", "aggregator")
    for _ in range(os.cpu_count() or 1):
        deployment.spawn([sys.executable, "-c", "while True: pass"])
    step(deployment, 2)
    (tenth, _), (whole, client_mb) = step(deployment, GROUPS // 10), step(deployment, GROUPS)
    peaks: Counter[int] = Counter()
    for worker in (psutil.Process(each.pid) for each in workers):
        for process in (worker, *worker.children(recursive=True)):
            with suppress(FileNotFoundError, StopIteration):
                peaks[process.pid] = peak_mb(process.pid)
    return (
        f"{whole:.0f} s, {whole / tenth:.1f}x the time of a tenth; "
        f"the client needs {client_mb} MB, and the largest worker process {max(peaks.values())} MB"
    )


def main() -> None:
    for name in ("SQLite", "PostgreSQL"):
        with ExitStack() as stack:
            folder, redis = (
                stack.enter_context(tempfile.TemporaryDirectory()),
                stack.enter_context(redis_server()),
            )
            url = "" if name == "SQLite" else stack.enter_context(postgres_server()).new_database()
            print(
                f"{name}:",
                measure(stack.enter_context(Deployment(folder, CONFIG, FUNCTIONS, url, redis.url))),
            )


if __name__ == "__main__":
    main()
