"""Rewards against the labels of files of groups, on a quiet machine or a busy one."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ops.harness.code_worker import direct_code_worker
from rewardline._pipeline.rollouts.types import Outcome

LabelledGroup = dict[str, Any]


def groups_in(path: Path) -> list[LabelledGroup]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) | {"language": "cpp" if "cpp" in path.stem else "python"} for line in lines]


def outcomes_of(groups: list[LabelledGroup], **keys: Any) -> list[list[Outcome]]:
    with direct_code_worker() as worker:
        started = [
            worker.start(group["completions"], group["reference"], language=group["language"], **keys)
            for group in groups
        ]
        return [[pending.result()[0] for pending in futures] for futures in started]


def disagreements(groups: list[LabelledGroup]) -> tuple[int, list[str]]:
    """How many rollouts have a label that is not doubtful, and those of them that score otherwise."""
    judged = [
        (f"{group['id']}[{index}]", label, outcome)
        for group, outcomes in zip(groups, outcomes_of(groups), strict=True)
        for index, (label, outcome) in enumerate(zip(group["labels"], outcomes, strict=True))
        if index not in group["doubtful"]
    ]
    return len(judged), [
        f"{name} is labelled {label}, and scores {outcome.score}: {outcome.detail!r:.500}"
        for name, label, outcome in judged
        if outcome.score != float(label)
    ]


def agreement(files: list[Path]) -> None:
    for path in files:
        count, differing = disagreements(groups_in(path))
        print(f"{path.stem}: {count - len(differing)} of {count}", *differing, sep="\n    ", flush=True)


@contextmanager
def _busy_processes(count: int) -> Iterator[None]:
    loop = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(10**5))"
    processes = [subprocess.Popen([sys.executable, "-c", loop]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def under_load(files: list[Path], groups_a_file: int = 12) -> None:
    """With a limit of 1 s, and programs that use 0.7 s of it, which a wall clock would then fail."""
    groups = [group for path in files if "cpp" not in path.stem for group in groups_in(path)[:groups_a_file]]
    spin = "import time\nwhile time.process_time() < {}: pass\nprint(1)"
    near = [spin.format(seconds) for seconds in (0.69, 0.7, 1.3)]
    groups.append({"completions": near, "reference": [{"input": "", "output": "1"}], "language": "python"})
    quiet = [each.score for outcomes in outcomes_of(groups, cpu_seconds=1) for each in outcomes]
    with _busy_processes(count := 4 * len(os.sched_getaffinity(0))):
        busy = [each.score for outcomes in outcomes_of(groups, cpu_seconds=1) for each in outcomes]
    same = sum(one == other for one, other in zip(quiet, busy, strict=True))
    print(f"beside {count} busy processes, {same} of {len(quiet)} rewards are the same")
    print(f"programs that spin for 0.69, 0.7 and 1.3 s score {busy[-3:]}")
