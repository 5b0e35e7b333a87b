"""Routes for whole groups. Their contents are checked by the core, in the words that a local client uses."""

from functools import partial
from typing import Annotated, Any, Literal

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, Field, SkipValidation

from rewardline._pipeline.client.polling import Poller
from rewardline._pipeline.client.store_transport import StoreTransport
from rewardline._pipeline.rollouts.results import GroupResult
from rewardline._pipeline.scoring.groups import Group
from rewardline._pipeline.web.idempotency import IdempotencyCache
from rewardline._pipeline.web.responses import JsonReply, StrictRequest, refuse_query

RunName = Annotated[str | None, SkipValidation, Field(description="By default, the gateway's own.")]
RubricName = Annotated[
    str | None, SkipValidation, Field(description="By default, the one that `routes` picks, or `default`.")
]
WithDetails = Annotated[bool, Query(description="True adds what each scorer said besides its score.")]
MOST_SUBMITTING = 256


class BatchRequest(StrictRequest):
    """`step`, `split` and `rubric` apply to groups that do not state their own."""

    run: RunName = None
    step: SkipValidation[int] = 0
    split: SkipValidation[str] = "train"
    rubric: RubricName = None
    groups: list[SkipValidation[Group]] = Field(
        examples=[[{"prompt": "2+2?", "completions": ["4", "5"], "reference": "4"}]]
    )


class Collection(StrictRequest):
    run: RunName = None
    step: SkipValidation[int | None] = Field(0, description="Null: the last step that has each id.")
    split: SkipValidation[str] = "train"
    groups: list[SkipValidation[str | int]] = Field(description="The ids of groups already sent.")


class Seen(StrictRequest):
    seen: set[int] = Field(default_factory=set, description="All that earlier answers gave as `seen`.")


class Accepted(BaseModel):
    id: str


class BatchResponse(BaseModel):
    run: str
    status: Literal["open", "final"]
    results: list[GroupResult] | None = Field(description="Null until the batch is final.")


class Completed(BaseModel):
    seen: list[int]
    results: list[GroupResult] | None = Field(description="Null if more are to come, and empty if none are.")


def routes(transport: StoreTransport, retries: IdempotencyCache) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["batches"])
    # Apart from the other threads, so that a run with a full backlog does not keep polls waiting.
    submitting = CapacityLimiter(MOST_SUBMITTING)

    @router.post("/batches", response_model=Accepted)
    async def submit(
        request: Request,
        body: BatchRequest,
        wait: Annotated[float, Query(ge=0, le=10, description="Seconds to wait for room.")] = 10,
    ) -> JsonReply:
        """Store groups as one batch. 429 while the run is past `max_backlog`: send the same request again."""
        refuse_query(request, "wait")
        defaults = {"step": body.step, "split": body.split, "rubric": body.rubric}
        store = partial(transport.for_run(body.run).submit, body.groups, wait, **defaults)
        return JsonReply(
            {"id": await retries.once(request, partial(to_thread.run_sync, store, limiter=submitting))}
        )

    @router.get("/batches/{id}", response_model=BatchResponse)
    async def poll(
        id: str,
        wait: Annotated[float, Query(ge=0, le=600, description="Seconds to wait for it to be final.")] = 0,
        results: Annotated[bool, Query(description="False leaves the results out.")] = True,
        details: WithDetails = False,
    ) -> JsonReply:
        """A batch's results, in the order of its input."""
        run = await to_thread.run_sync(transport.run_of, id)
        try:
            final = await to_thread.run_sync(transport.is_final, id, run)
            if wait and not final:
                final = await Poller(f"batch {id}", wait).until_async(
                    lambda: transport.is_final(id, run) or None
                )
        except TimeoutError:
            final = False
        found = (
            await to_thread.run_sync(transport.with_details(details).poll, id, run)
            if final and results
            else None
        )
        return JsonReply({"run": run, "status": "final" if final else "open", "results": _lines(found)})

    @router.post("/batches/{id}/completed", response_model=Completed)
    def completed(id: str, body: Seen, details: WithDetails = False) -> JsonReply:
        """The groups that have finished since the last call."""
        seen = set(body.seen)
        found = transport.with_details(details).newly_done(id, transport.run_of(id), seen)
        return JsonReply({"seen": list(seen - body.seen), "results": _lines(found)})

    @router.post("/batches/{id}/close", response_model=Accepted)
    def close(id: str) -> JsonReply:
        """Cancel what is not yet scored. Those rollouts are masked, and the batch becomes final."""
        transport.run_of(id)
        transport.close_batch(id)
        return JsonReply({"id": id})

    @router.post("/collect", response_model=Accepted)
    async def collect(request: Request, body: Collection) -> JsonReply:
        """A new batch of groups already sent, with no new scoring."""
        store = partial(transport.for_run(body.run).collect, body.groups, body.step, body.split)
        return JsonReply({"id": await retries.once(request, partial(to_thread.run_sync, store))})

    return router


def _lines(results: list[GroupResult] | None) -> list[dict[str, Any]] | None:
    return None if results is None else [each.to_dict() for each in results]
