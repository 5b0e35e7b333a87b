"""The route for OpenRLHF's `--reward.remote_url`."""

import asyncio
import time
from typing import Annotated, Any, Self

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, model_validator

from rewardline._pipeline.client.store_transport import StoreTransport
from rewardline._pipeline.rollouts.results import RolloutResult
from rewardline._pipeline.rollouts.special_tokens import after_prompt, without_end_token
from rewardline._pipeline.trainers import TrainerAdapter, TrainerCapabilities
from rewardline._pipeline.trainers.route_options import AdapterCache
from rewardline._pipeline.trainers.slime.route import DecodedOptions
from rewardline._pipeline.web.idempotency import IdempotencyCache
from rewardline._pipeline.web.responses import JsonReply

OPENRLHF = TrainerCapabilities("OpenRLHF", holds="rollout", masks=False, gives_step=False)


class Queries(BaseModel):
    """Each `query` is its prompt and the response, decoded together."""

    query: list[str]
    prompts: list[str]
    labels: list[Any] | None = None

    @model_validator(mode="after")
    def _lists_run_parallel(self) -> Self:
        if any(each is not None and len(each) != len(self.query) for each in (self.prompts, self.labels)):
            raise ValueError("`query`, `prompts` and `labels` should have the same length")
        return self


class RewardsResponse(BaseModel):
    """Numbers for one query, and lists for several."""

    rewards: float | list[float]
    scores: float | list[float]
    extra_logs: dict[str, float | list[float]]


def routes(transport: StoreTransport, retries: IdempotencyCache) -> APIRouter:
    router, adapters = APIRouter(tags=["trainers"]), AdapterCache(transport)

    @router.post("/openrlhf", response_model=RewardsResponse)
    async def openrlhf(
        request: Request, body: Queries, options: Annotated[DecodedOptions, Query()]
    ) -> JsonReply:
        """Rewards, and figures to log. OpenRLHF has no mask, so every `on_failure` must be a number."""
        adapter, started = adapters.get(OPENRLHF, options), time.monotonic()
        labels = body.labels or [None] * len(body.query)
        calls: list[dict[str, Any]] = [
            {
                "prompt": prompt,
                "completion": without_end_token(after_prompt(query, prompt), options.end_token),
            }
            | options.fields(adapter, {"label": label}, "label")
            for query, prompt, label in zip(body.query, body.prompts, labels, strict=True)
        ]

        async def scored() -> list[RolloutResult]:
            return await asyncio.gather(*(adapter.score(**call) for call in calls))

        found = await retries.once(request, scored)
        rewards = [adapter.value(one) for one in found]
        logs = [_logs(adapter, one, time.monotonic() - started) for one in found]
        if len(found) == 1:
            return JsonReply({"rewards": rewards[0], "scores": rewards[0], "extra_logs": logs[0]})
        columns = {key: [each[key] for each in logs] for key in (logs[0] if logs else ())}
        return JsonReply({"rewards": rewards, "scores": rewards, "extra_logs": columns})

    return router


def _logs(adapter: TrainerAdapter, one: RolloutResult, waited: float) -> dict[str, float]:
    """OpenRLHF stacks each key over a batch, so every rollout has them all, whatever its rubric."""
    logs = {"wait_seconds": waited, "failure_rate": float(any(one.errors.values()))}
    for rubric in adapter.rubrics.values():
        for name in rubric.weights:
            logs[f"{name}/score"] = one.scores.get(name) or 0.0
            logs[f"{name}/scored_rate"] = float(one.scores.get(name) is not None)
            logs[f"{name}/failure_rate"] = float(one.errors.get(name) is not None)
    return {f"rewardline/{key}": value for key, value in logs.items()}
