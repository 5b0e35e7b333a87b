"""A code worker's backend in this process, with real sandboxes and no store or broker."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from rewardline._pipeline.components.code import Code
from rewardline._pipeline.config.loading import load_config
from rewardline._pipeline.rollouts.types import Outcome, Rollout
from rewardline._workers.code.backend import CodeBackend
from rewardline._workers.runtime.interface import Job, ScoreFuture


class DirectCodeWorker:
    def __init__(self, backend: CodeBackend) -> None:
        self._scorer = cache(lambda **keys: backend.scorer("tests", Code(type="code", **keys), None))

    def start(
        self, completions: Sequence[str], reference: Any, metadata: Any = None, prompt: str = "", **keys: Any
    ) -> list[ScoreFuture]:
        """`keys` are the component's."""
        scorer = self._scorer(**keys)
        metadata = metadata or {}
        return scorer.start([Job([Rollout(0, prompt, each, reference, metadata)]) for each in completions])

    def outcome(
        self, completion: str, reference: Any, metadata: Any = None, prompt: str = "", **keys: Any
    ) -> Outcome:
        outcome: Outcome = self.start([completion], reference, metadata, prompt, **keys)[0].result()[0]
        return outcome


@contextmanager
def direct_code_worker(functions: dict[str, str] | None = None, **sandbox: Any) -> Iterator[DirectCodeWorker]:
    rubrics = {"default": {"components": {"tests": {"type": "code"}}}}
    backend = CodeBackend(load_config({"sandbox": sandbox, "functions": functions or {}, "rubrics": rubrics}))
    try:
        yield DirectCodeWorker(backend)
    finally:
        backend.close()
