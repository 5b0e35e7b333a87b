"""Routes for single rollouts: one in a request, or many, as `Client(url=...)` sends them."""

import asyncio
from functools import partial
from typing import Annotated, Any

from anyio import to_thread
from fastapi import APIRouter, Request
from pydantic import Field, SkipValidation

from rewardline._pipeline.client.polling import Poller
from rewardline._pipeline.client.rollout_batcher import MOST_IN_A_COMMIT
from rewardline._pipeline.client.rollout_transport import StoreRolloutTransport
from rewardline._pipeline.client.store_transport import StoreTransport
from rewardline._pipeline.client.transport import single_group
from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.gateway.routes.batches import RubricName, RunName, WithDetails
from rewardline._pipeline.rollouts.results import RolloutResult
from rewardline._pipeline.rollouts.types import Content
from rewardline._pipeline.store.queue.singles_bulk import RolloutSubmission
from rewardline._pipeline.web.idempotency import IdempotencyCache
from rewardline._pipeline.web.responses import JsonReply, StrictRequest, refuse_query


class Single(StrictRequest):
    """The arguments of `Client.score`."""

    run: RunName = None
    prompt: SkipValidation[Content] = Field(examples=["2+2?"])
    completion: SkipValidation[Content] = Field(examples=["4"])
    reference: Any = Field(None, examples=["4"])
    group: SkipValidation[str | int | None] = None
    size: SkipValidation[int | None] = None
    position: SkipValidation[int | None] = None
    step: SkipValidation[int] = 0
    split: SkipValidation[str] = "train"
    rubric: RubricName = None
    prompt_id: SkipValidation[str | int | None] = None
    metadata: SkipValidation[dict[str, Any] | None] = None
    images: SkipValidation[list[Any] | None] = None
    length: SkipValidation[int | None] = None
    extra: SkipValidation[dict[str, Any] | None] = None
    scores: SkipValidation[dict[str, float | list[float | None] | None] | None] = None
    wait_for_group: bool = False

    def as_group(self) -> dict[str, Any]:
        shared = ("prompt", "reference", "step", "split", "rubric", "prompt_id", "metadata")
        fields = {name: getattr(self, name) for name in shared}
        return single_group(
            self.completion, self.length, self.extra, self.scores, self.images, id=self.group, **fields
        )


class Many(StrictRequest):
    rollouts: list[Single] = Field(max_length=MOST_IN_A_COMMIT)


class RolloutRefs(StrictRequest):
    run: RunName = None
    rollouts: list[tuple[Annotated[int, Field(ge=0, lt=2**63)], bool]] = Field(
        description="Each rollout's id, with its `wait_for_group`."
    )


def routes(transport: StoreTransport, retries: IdempotencyCache) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["rollouts"])
    rollout_transport = StoreRolloutTransport(transport.session)

    @router.post("/score", response_model=RolloutResult)
    async def score(request: Request, body: Single) -> JsonReply:
        """Score one rollout, alone or as one of `size` in `group`, and wait for it."""
        refuse_query(request)

        async def scored() -> RolloutResult:
            add = transport.for_run(body.run).add_rollout
            return await asyncio.wrap_future(
                add(body.as_group(), body.size, body.position, body.wait_for_group)
            )

        return JsonReply((await retries.once(request, scored)).to_dict())

    def checked(one: Single) -> RolloutSubmission | InputError:
        try:
            return transport.for_run(one.run).submission(
                one.as_group(), one.size, one.position, one.wait_for_group
            )
        except InputError as error:
            return error

    def has_room(run: str) -> bool | None:
        return rollout_transport.room(run) > 0 or None

    @router.post("/rollouts")
    async def add(request: Request, body: Many) -> JsonReply:
        """Store rollouts in one commit. `rollouts` in the answer has an `id` or an `error` for each."""

        async def stored() -> list[int | InputError]:
            each = await to_thread.run_sync(list, map(checked, body.rollouts))
            submissions = [one for one in each if isinstance(one, RolloutSubmission)]
            for run in {submission.run for submission in submissions}:
                await Poller("room", None).until_async(partial(has_room, run))
            deliver = rollout_transport.prepare_submit(submissions)
            places = iter(await Poller("the store", None).until_async(deliver))
            return [next(places) if isinstance(one, RolloutSubmission) else one for one in each]

        places = await retries.once(request, stored)
        return JsonReply(
            {"rollouts": [{"id": at} if isinstance(at, int) else {"error": str(at)} for at in places]}
        )

    @router.post("/rollouts/results")
    def results(body: RolloutRefs, details: WithDetails = False) -> JsonReply:
        """`results` in the answer has, for each rollout: its result, null if it is not ready, or an error."""
        reader = StoreRolloutTransport(transport.session, details)
        found = reader.fetch_results(body.rollouts, transport.for_run(body.run).run)
        return JsonReply(
            {
                "results": [
                    one.to_dict() if isinstance(one, RolloutResult) else one and str(one) for one in found
                ]
            }
        )

    return router
