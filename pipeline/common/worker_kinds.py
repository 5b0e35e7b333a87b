"""The kinds of worker, and their queues."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rewardline._pipeline.config.file import Sections

RULES_QUEUE = "rules"
JUDGE_QUEUE = "judge"
CODE_QUEUE = "code"
AGGREGATOR_QUEUE = "aggregator"


def gpu_queue(model: str) -> str:
    return f"gpu.{model}"


@dataclass(frozen=True)
class WorkerKind:
    queues: Callable[["Sections"], Iterable[str]]
    """Those that a configuration needs."""
    chunk_size: int
    """How much work one task stands for: groups for the aggregator, otherwise rollouts."""
    backend: str = ""
    """The module with its `make_backend`."""
    extra: str = ""
    """Which of our extras installs its libraries."""


WORKER_KINDS = {
    "rules": WorkerKind(
        lambda file: {RULES_QUEUE} & file.component_queues, 256, "rewardline._workers.rules.backend"
    ),
    "judge": WorkerKind(
        lambda file: [JUDGE_QUEUE] if file.judge_endpoints else [], 256, "rewardline._workers.judge.backend"
    ),
    "code": WorkerKind(
        lambda file: {CODE_QUEUE} & file.component_queues, 64, "rewardline._workers.code.backend"
    ),
    "gpu": WorkerKind(lambda file: map(gpu_queue, file.models), 64, "rewardline._gpu_workers.backend", "gpu"),
    "aggregator": WorkerKind(lambda _: [AGGREGATOR_QUEUE], 256),
}


def kind_of(queue: str) -> WorkerKind:
    return WORKER_KINDS[queue.partition(".")[0]]


def chunk_size(queue: str) -> int:
    return kind_of(queue).chunk_size
