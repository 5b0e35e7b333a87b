"""The client for asyncio. Trips to the store run in threads; waiting holds none."""

from asyncio import to_thread
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Self

from rewardline._pipeline.allocation.request import NO_HISTORY, AnyPrompt
from rewardline._pipeline.client.connect import open_core
from rewardline._pipeline.client.gpu_loan import GpuLoan, Lending
from rewardline._pipeline.client.polling import Wait
from rewardline._pipeline.client.transport import AnyCore, single_group
from rewardline._pipeline.config.loading import ConfigSource
from rewardline._pipeline.rollouts.results import GroupResult, RolloutResult
from rewardline._pipeline.rollouts.types import Content
from rewardline._pipeline.scoring.groups import Group


class AsyncBatch:
    """A Batch whose methods are awaited."""

    def __init__(self, core: AnyCore, id: str, run: str) -> None:
        self.id = id
        self._core, self._run = core, run

    def __repr__(self) -> str:
        return f"AsyncBatch({self.id!r})"

    async def poll(self) -> list[GroupResult] | None:
        return await to_thread(self._core.poll, self.id, self._run)

    async def wait(self, timeout: float | None = None) -> list[GroupResult]:
        return await Wait(f"batch {self.id}", timeout).until_async(
            partial(self._core.poll, self.id, self._run)
        )

    async def as_completed(self, timeout: float | None = None) -> AsyncIterator[GroupResult]:
        wait, look = (
            Wait(f"batch {self.id}", timeout),
            partial(self._core.newly_done, self.id, self._run, set()),
        )
        while results := await wait.until_async(look):
            for result in results:
                yield result

    async def close(self) -> None:
        await to_thread(self._core.close_batch, self.id)


class AsyncClient:
    """A Client whose methods are awaited. It connects in `async with`, or else at its first call."""

    def __init__(
        self,
        config: ConfigSource | None = None,
        run: str | None = None,
        *,
        url: str | None = None,
        token: str | None = None,
    ) -> None:
        self._core = open_core(config, run, url, token)

    @classmethod
    def _on(cls, core: AnyCore) -> Self:
        client = cls.__new__(cls)
        client._core = core
        return client

    @property
    def run(self) -> str:
        return str(self._core.run)

    async def __aenter__(self) -> Self:
        await to_thread(self._core.connect)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await to_thread(self._core.close)

    async def submit(
        self,
        groups: Iterable[Group | Mapping[str, Any]],
        *,
        step: int = 0,
        split: str = "train",
        rubric: str = "default",
        timeout: float | None = None,
    ) -> AsyncBatch:
        batch_id = await to_thread(self._core.submit, groups, timeout, step=step, split=split, rubric=rubric)
        return AsyncBatch(self._core, batch_id, self.run)

    async def batch(self, id: str) -> AsyncBatch:
        return AsyncBatch(self._core, id, await to_thread(self._core.run_of, id))

    async def collect(
        self, groups: Iterable[str | int], *, step: int | None = 0, split: str = "train"
    ) -> AsyncBatch:
        return AsyncBatch(self._core, await to_thread(self._core.collect, groups, step, split), self.run)

    async def allocate(
        self,
        prompts: Iterable[AnyPrompt],
        budget: int,
        lower: int,
        upper: int,
        success: str = "correct",
        *,
        objective: str = "rloo",
        warm_up: str | None = None,
        predictor: str | None = None,
        embeddings: Any = None,
        timeout: float | None = None,
    ) -> list[int]:
        options = success, objective, warm_up, predictor, embeddings
        planning = await to_thread(self._core.allocation, prompts, budget, lower, upper, *options)
        return (await Wait("the history", timeout, NO_HISTORY).until_async(planning)).rollouts

    @asynccontextmanager
    async def lend_gpu(self, model: str | None = None) -> AsyncIterator[GpuLoan]:
        lending = await to_thread(Lending, self._core, model)
        try:
            await to_thread(lending.begin)
            yield await Wait("the models to wake", None).until_async(lending.awake)
        finally:
            await to_thread(lending.end)
            await Wait("the GPU", None).until_async(lending.free)

    async def score(
        self,
        prompt: Content,
        completion: Content,
        *,
        reference: Any = None,
        group: str | int | None = None,
        size: int | None = None,
        position: int | None = None,
        step: int = 0,
        split: str = "train",
        rubric: str = "default",
        prompt_id: str | int | None = None,
        metadata: Mapping[str, Any] | None = None,
        length: int | None = None,
        extra: Mapping[str, Any] | None = None,
        scores: Mapping[str, float | None] | None = None,
        wait_for_group: bool = False,
        timeout: float | None = None,
    ) -> RolloutResult:
        fields = single_group(completion, length, extra, scores, prompt=prompt, reference=reference, id=group)
        fields.update(step=step, split=split, rubric=rubric, prompt_id=prompt_id, metadata=metadata)
        if not self._core.is_connected:
            await to_thread(self._core.connect)
        result = self._core.add_rollout(fields, size, position, wait_for_group)
        return await Wait("the rollout", timeout).result_async(result)
