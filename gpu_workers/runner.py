"""What stands between a reward model's scorer and whatever computes its logits."""

from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

from rewardline._gpu_workers.inputs.encoding import Encoded
from rewardline._pipeline.rollouts.types import Failure
from rewardline._workers.runtime.interface import Job, Postponed


@dataclass(frozen=True)
class Logits:
    values: list[float]
    latency: float


Computed = Future[Logits | Failure | Postponed]


class Reading(Protocol):
    """How a model reads a conversation."""

    labels: list[str]

    def encode(self, messages: list[dict[str, str]]) -> Encoded: ...


class Runner(Protocol):
    def room(self, held: int) -> int: ...

    def run(self, inputs: Sequence[tuple[Job, Encoded]]) -> list[Computed]: ...


def fail(future: Future[Any], error: BaseException) -> None:
    with suppress(InvalidStateError):  # cancelled meanwhile
        future.set_exception(error)
