"""Routes for rollout allocation."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter
from pydantic import AfterValidator, BaseModel, Field, SkipValidation

from rewardline._pipeline.allocation.history import Query
from rewardline._pipeline.client.store_transport import StoreTransport
from rewardline._pipeline.common.json_values import sanitize_text
from rewardline._pipeline.gateway.routes.batches import RunName
from rewardline._pipeline.scoring.groups import Identifier
from rewardline._pipeline.web.idempotency import IdempotencyCache
from rewardline._pipeline.web.responses import JsonReply, StrictRequest

StoredName = Annotated[Identifier, AfterValidator(sanitize_text)]


class AllocationRequest(StrictRequest):
    """The arguments of `Client.allocate`."""

    run: RunName = None
    prompts: list[Any] = Field(examples=[["2+2?", {"prompt_id": "q7"}]])
    budget: SkipValidation[int] = Field(examples=[16])
    lower: SkipValidation[int] = Field(examples=[4])
    upper: SkipValidation[int] = Field(examples=[32])
    success: SkipValidation[str] = "correct"
    objective: SkipValidation[Literal["rloo", "dr_grpo"]] = "rloo"
    warm_up: SkipValidation[str | None] = None
    predictor: SkipValidation[Literal["counts", "gp"] | None] = None
    # Never a model's name: a caller does not choose what this machine loads.
    embeddings: dict[str, Any] | list[Any] | None = Field(
        None, description="Vectors by prompt id, or one for each prompt.", examples=[None]
    )


class AllocationResponse(BaseModel):
    rollouts: list[int]
    success_rates: list[float] = Field(description="As predicted.")
    seen: list[bool] = Field(description="Whether each prompt has a history.")


class HistoryRequest(StrictRequest):
    run: RunName = None
    success: StoredName
    prompt_ids: list[StoredName]
    warm_up: StoredName | None = None
    neighbours: bool = Field(False, description="Also the run's latest prompts.")
    texts: bool = Field(False, description="Also each prompt's text to embed.")


def routes(transport: StoreTransport, retries: IdempotencyCache) -> APIRouter:
    router = APIRouter(prefix="/v1/allocate", tags=["allocation"])

    @router.post("", response_model=AllocationResponse)
    def allocate(body: AllocationRequest) -> JsonReply:
        """How many rollouts each prompt should get."""
        arguments = dict(body)
        return JsonReply(vars(transport.for_run(arguments.pop("run")).allocation(**arguments)()))

    @router.post("/history")
    def history(body: HistoryRequest) -> JsonReply:
        """`visits`: each prompt's successes and rollouts by step, newest first. A client allocates from
        these itself, so that a dataset's embeddings need not travel at every step."""
        query = replace(Query(**dict(body)), run=transport.for_run(body.run).run)
        return JsonReply(vars(transport.history(query)))

    return router
