"""The client for asyncio. Trips to the store run in threads; waiting holds none."""

from asyncio import to_thread
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Self

from rewardline._pipeline.allocation.request import NO_HISTORY, AnyPrompt
from rewardline._pipeline.client.connect import open_core
from rewardline._pipeline.client.gpu_loan import GpuLoan, LoanProtocol
from rewardline._pipeline.client.polling import Poller
from rewardline._pipeline.client.transport import AnyTransport, single_group
from rewardline._pipeline.config.loading import ConfigSource
from rewardline._pipeline.rollouts.metrics import batch_metrics
from rewardline._pipeline.rollouts.results import GroupResult, RolloutResult
from rewardline._pipeline.rollouts.types import Content
from rewardline._pipeline.scoring.groups import Group


class AsyncBatch:
    """A Batch whose methods are awaited."""

    def __init__(self, transport: AnyTransport, id: str, run: str) -> None:
        self.id = id
        self._transport, self._run = transport, run

    def __repr__(self) -> str:
        return f"AsyncBatch({self.id!r})"

    async def poll(self) -> list[GroupResult] | None:
        return await to_thread(self._transport.poll, self.id, self._run)

    async def wait(self, timeout: float | None = None) -> list[GroupResult]:
        return await Poller(f"batch {self.id}", timeout).until_async(
            partial(self._transport.poll, self.id, self._run)
        )

    async def as_completed(self, timeout: float | None = None) -> AsyncIterator[GroupResult]:
        wait, look = (
            Poller(f"batch {self.id}", timeout),
            partial(self._transport.newly_done, self.id, self._run, set()),
        )
        while results := await wait.until_async(look):
            for result in results:
                yield result

    async def metrics(self, timeout: float | None = None, *, prefix: str = "rewardline/") -> dict[str, float]:
        return await to_thread(batch_metrics, await self.wait(timeout), prefix)

    async def close(self) -> None:
        await to_thread(self._transport.close_batch, self.id)


class AsyncClient:
    """A Client whose methods are awaited. It connects in `async with`, or else at its first call."""

    def __init__(
        self,
        config: ConfigSource | None = None,
        run: str | None = None,
        *,
        url: str | None = None,
        token: str | None = None,
        details: bool = False,
    ) -> None:
        self._transport = open_core(config, run, url, token, details)

    @classmethod
    def _on(cls, transport: AnyTransport) -> Self:
        client = cls.__new__(cls)
        client._transport = transport
        return client

    @property
    def run(self) -> str:
        return str(self._transport.run)

    async def __aenter__(self) -> Self:
        await to_thread(self._transport.connect)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await to_thread(self._transport.close)

    async def submit(
        self,
        groups: Iterable[Group | Mapping[str, Any]],
        *,
        step: int = 0,
        split: str = "train",
        rubric: str | None = None,
        timeout: float | None = None,
    ) -> AsyncBatch:
        batch_id = await to_thread(
            self._transport.submit, groups, timeout, step=step, split=split, rubric=rubric
        )
        return AsyncBatch(self._transport, batch_id, self.run)

    async def batch(self, id: str) -> AsyncBatch:
        return AsyncBatch(self._transport, id, await to_thread(self._transport.run_of, id))

    async def collect(
        self, groups: Iterable[str | int], *, step: int | None = 0, split: str = "train"
    ) -> AsyncBatch:
        return AsyncBatch(
            self._transport, await to_thread(self._transport.collect, groups, step, split), self.run
        )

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
        planning = await to_thread(self._transport.allocation, prompts, budget, lower, upper, *options)
        return (await Poller("the history", timeout, NO_HISTORY).until_async(planning)).rollouts

    @asynccontextmanager
    async def lend_gpu(self, model: str | None = None) -> AsyncIterator[GpuLoan]:
        lending = await to_thread(LoanProtocol, self._transport, model)
        try:
            await to_thread(lending.begin)
            yield await Poller("the models to wake", None).until_async(lending.awake)
        finally:
            await to_thread(lending.end)
            await Poller("the GPU", None).until_async(lending.free)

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
        rubric: str | None = None,
        prompt_id: str | int | None = None,
        metadata: Mapping[str, Any] | None = None,
        images: Any = None,
        length: int | None = None,
        extra: Mapping[str, Any] | None = None,
        scores: Mapping[str, float | Sequence[float | None] | None] | None = None,
        wait_for_group: bool = False,
        timeout: float | None = None,
    ) -> RolloutResult:
        fields = single_group(completion, length, extra, scores, images, prompt=prompt, reference=reference)
        fields.update(id=group, step=step, split=split, rubric=rubric, prompt_id=prompt_id, metadata=metadata)
        if not self._transport.is_connected:
            await to_thread(self._transport.connect)
        result = self._transport.add_rollout(fields, size, position, wait_for_group)
        return await Poller("the rollout", timeout).result_async(result)
