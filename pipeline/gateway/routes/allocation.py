"""Routes for rollout allocation."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter
from pydantic import AfterValidator, BaseModel, Field, SkipValidation

from rewardline._pipeline.allocation.history import Query
from rewardline._pipeline.client.store_transport import Core
from rewardline._pipeline.common.json_values import storable
from rewardline._pipeline.gateway.routes.batches import Run
from rewardline._pipeline.scoring.groups import Identifier
from rewardline._pipeline.web.idempotency import Retries
from rewardline._pipeline.web.responses import Reply, Strict

Name = Annotated[Identifier, AfterValidator(storable)]


class Allocating(Strict):
    """The arguments of `Client.allocate`."""

    run: Run = None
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


class Allocated(BaseModel):
    rollouts: list[int]
    success_rates: list[float] = Field(description="As predicted.")
    seen: list[bool] = Field(description="Whether each prompt has a history.")


class Asking(Strict):
    run: Run = None
    success: Name
    prompt_ids: list[Name]
    warm_up: Name | None = None
    neighbours: bool = Field(False, description="Also the run's latest prompts.")
    texts: bool = Field(False, description="Also each prompt's text to embed.")


def routes(core: Core, retries: Retries) -> APIRouter:
    router = APIRouter(prefix="/v1/allocate", tags=["allocation"])

    @router.post("", response_model=Allocated)
    def allocate(body: Allocating) -> Reply:
        """How many rollouts each prompt should get."""
        arguments = dict(body)
        return Reply(vars(core.for_run(arguments.pop("run")).allocation(**arguments)()))

    @router.post("/history")
    def history(body: Asking) -> Reply:
        """`visits`: each prompt's successes and rollouts by step, newest first. A client allocates from
        these itself, so that a dataset's embeddings need not travel at every step."""
        query = replace(Query(**dict(body)), run=core.for_run(body.run).run)
        return Reply(vars(core.history(query)))

    return router
