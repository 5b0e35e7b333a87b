"""Forms batches across groups and tasks, for an engine on this machine."""

import logging
import math
import threading
import time
from collections.abc import Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import takewhile
from typing import Protocol

from rewardline._gpu_workers.inputs.encoding import Encoded
from rewardline._gpu_workers.runner import Computed, Logits, fail
from rewardline._pipeline.common.errors import first_line
from rewardline._pipeline.common.json_values import content_hash
from rewardline._pipeline.rollouts.types import Failure
from rewardline._workers.runtime.interface import Job, WorkerBroken, resolve

log = logging.getLogger("rewardline")

GATHER_SECONDS = 0.02
# The engine fills its passes better from more than one pass's worth.
PASSES_IN_A_BATCH = 2
MOST_HELD = 128

Item = tuple[Encoded, Computed]


class Engine(Protocol):
    batch_tokens: int

    @property
    def description(self) -> str: ...

    def score(self, inputs: Sequence[Encoded]) -> list[list[float]]: ...

    def wake(self) -> None: ...

    def sleep(self) -> None: ...


class Batcher:
    """`lanes` batches run at once: one for an engine in this process, two to keep a server busy.

    After an error it scores `probe`, a short input, to tell a bad batch from a broken device.
    """

    def __init__(self, engine: Engine, awake: bool, lanes: int = 1, probe: Encoded | None = None) -> None:
        self._probe = probe
        self._broken: WorkerBroken | None = None
        self._engine, self._awake = engine, awake
        self._changed = threading.Condition()
        self._by_prompt: dict[Hashable, list[Item]] = {}  # the oldest first
        self._halves: list[list[Item]] = []
        self._first_arrival = 0.0
        self._running = 0
        # Results are read and recorded in another thread, while the next pass runs.
        self._delivery = ThreadPoolExecutor(1, "deliver")
        for _ in range(lanes):
            threading.Thread(target=self._run_batches, name="forward", daemon=True).start()

    def room(self, held: int) -> int:
        return MOST_HELD if self._awake and held < MOST_HELD else 0

    def run(self, inputs: Sequence[tuple[Job, Encoded]]) -> list[Computed]:
        items: list[tuple[str, Item]] = [
            (content_hash(job.rollouts[0].prompt), (encoded, Future())) for job, encoded in inputs
        ]
        with self._changed:
            if not self._by_prompt:
                self._first_arrival = time.monotonic()
            for prompt, item in items:
                self._by_prompt.setdefault(prompt, []).append(item)
            self._changed.notify_all()
        return [computed for _, (_, computed) in items]

    def wake(self) -> None:
        self._engine.wake()
        log.info("running on %s", self._engine.description)  # a GPU's path is known only now
        with self._changed:
            self._awake = True
            self._changed.notify_all()

    def sleep(self) -> None:
        """Batches under way finish. What is queued stays for the next wake."""
        with self._changed:
            self._awake = False
            self._changed.wait_for(lambda: not self._running)
        self._engine.sleep()

    def _run_batches(self) -> None:
        while True:
            with self._changed:
                batch = self._next_batch()
                self._running += 1
            halves = self._score([item for item in batch if not item[1].cancelled()])
            with self._changed:
                self._halves += halves
                self._running -= 1
                self._changed.notify_all()

    def _next_batch(self) -> list[Item]:
        while True:
            self._changed.wait_for(lambda: self._awake and (self._halves or self._by_prompt))
            if self._halves:
                return self._halves.pop()
            prompts, full = self._oldest_prompts()
            # A short wait lets single rollouts that arrive close together share their prompt.
            if full or (wait := self._first_arrival + GATHER_SECONDS - time.monotonic()) <= 0:
                return [item for prompt in prompts for item in self._by_prompt.pop(prompt)]
            self._changed.wait(wait)

    def _oldest_prompts(self) -> tuple[list[Hashable], bool]:
        """As many as fill a batch, each with all its rollouts; and whether they do fill it."""
        prompts, tokens = [], 0
        for prompt, items in self._by_prompt.items():
            prompts.append(prompt)
            tokens += _unique_tokens([encoded.ids for encoded, _ in items])
            if tokens >= PASSES_IN_A_BATCH * self._engine.batch_tokens:
                return prompts, True
        return prompts, False

    def _score(self, batch: list[Item]) -> list[list[Item]]:
        """Returns the halves to try in its place: they may fit in memory, or lack the impossible input."""
        if self._broken:
            for _, computed in batch:
                fail(computed, self._broken)
            return []
        started = time.perf_counter()
        try:
            logits = self._engine.score([encoded for encoded, _ in batch]) if batch else []
        except Exception as error:
            problem = f"{type(error).__name__}: {first_line(error)}"
            if still := self._self_test():
                self._broken = WorkerBroken(f"after {problem}, the model fails its own test too ({still})")
                return [batch]
            if len(batch) > 1:
                return [batch[len(batch) // 2 :], batch[: len(batch) // 2]]
            log.warning("a rollout of %d tokens cannot be scored: %s", len(batch[0][0].ids), problem)
            resolve(batch[0][1], Failure("crash", problem))
            return []
        self._delivery.submit(_deliver, batch, logits, time.perf_counter() - started)
        return []

    def _self_test(self) -> str | None:
        """What is wrong, if anything. After a fatal CUDA error, every later call of the process fails."""
        try:
            rows = self._engine.score([self._probe]) if self._probe else []
        except Exception as error:
            return f"{type(error).__name__}: {first_line(error)}"
        return None if all(math.isfinite(logit) for row in rows for logit in row) else f"it gives {rows[0]}"


def _unique_tokens(rows: list[list[int]]) -> int:
    shared = sum(
        1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(min(rows), max(rows), strict=False))
    )
    return sum(map(len, rows)) - shared * (len(rows) - 1)


def _deliver(batch: list[Item], logits: list[list[float]], latency: float) -> None:
    for (_, computed), values in zip(batch, logits, strict=True):
        resolve(computed, Logits(values, latency))
