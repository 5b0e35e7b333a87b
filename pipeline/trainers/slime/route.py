"""The route for slime's `--rm-type remote_rm`."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, ConfigDict, Field, SkipValidation

from rewardline._pipeline.client.store_transport import StoreTransport
from rewardline._pipeline.rollouts.special_tokens import without_end_token
from rewardline._pipeline.rollouts.types import Content
from rewardline._pipeline.trainers import TrainerCapabilities
from rewardline._pipeline.trainers.route_options import AdapterCache, Options
from rewardline._pipeline.web.idempotency import IdempotencyCache
from rewardline._pipeline.web.responses import JsonReply

SLIME = TrainerCapabilities(
    "slime's remote_rm",
    holds="rollout",
    masks=False,
    turns="hidden",
    for_turns="use --custom-rm-path",
    gives_step=False,
)


class DecodedOptions(Options):
    end_token: str | None = Field(None, description="Cut from a response's end; by default, the usual ones.")


class Sample(BaseModel):
    model_config = ConfigDict(extra="allow")

    prompt: SkipValidation[Content]
    response: str
    label: Any = None


def routes(transport: StoreTransport, retries: IdempotencyCache) -> APIRouter:
    router, adapters = APIRouter(tags=["trainers"]), AdapterCache(transport)

    @router.post("/slime", response_model=float)
    async def slime(request: Request, body: Sample, options: Annotated[DecodedOptions, Query()]) -> JsonReply:
        """One rollout's reward. slime has no mask here, so every `on_failure` must be a number."""
        adapter = adapters.get(SLIME, options)
        fields = options.fields(adapter, dict(body), "label", skip=("prompt", "response"))
        completion = without_end_token(body.response, options.end_token)
        one = await retries.once(request, lambda: adapter.score(body.prompt, completion, **fields))
        return JsonReply(adapter.value(one))

    return router
