"""The route for slime's `--rm-type remote_rm`."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, ConfigDict, Field, SkipValidation

from rewardline._pipeline.client.store_transport import Core
from rewardline._pipeline.rollouts.special_tokens import without_end_token
from rewardline._pipeline.rollouts.types import Content
from rewardline._pipeline.trainers import Trainer
from rewardline._pipeline.trainers.route_options import Handovers, Options
from rewardline._pipeline.web.idempotency import Retries
from rewardline._pipeline.web.responses import Reply

SLIME = Trainer("slime's remote_rm", holds="rollout", masks=False)


class DecodedOptions(Options):
    end_token: str | None = Field(None, description="Cut from a response's end; by default, the usual ones.")


class Sample(BaseModel):
    model_config = ConfigDict(extra="allow")

    prompt: SkipValidation[Content]
    response: str
    label: Any = None


def routes(core: Core, retries: Retries) -> APIRouter:
    router, handovers = APIRouter(tags=["trainers"]), Handovers(core)

    @router.post("/slime", response_model=float)
    async def slime(request: Request, body: Sample, options: Annotated[DecodedOptions, Query()]) -> Reply:
        """One rollout's reward. slime has no mask here, so every `on_failure` must be a number."""
        handover = handovers.get(SLIME, options)
        fields = options.fields(handover, dict(body), "label", skip=("prompt", "response"))
        completion = without_end_token(body.response, options.end_token)
        one = await retries.once(request, lambda: handover.score(body.prompt, completion, **fields))
        return Reply(handover.value(one))

    return router
