"""The route for slime's `--rm-type remote_rm`."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, ConfigDict, Field, SkipValidation

from pipeline.client.core import Core
from pipeline.gateway.decoded import without_end_token
from pipeline.gateway.replies import Reply
from pipeline.gateway.retries import Retries
from pipeline.gateway.trainers import Handovers, Options
from pipeline.handover import Trainer
from pipeline.vocabulary import Content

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
