"""Routes for single rollouts: one in a request, or many, as `Client(url=...)` sends them."""

import asyncio
from functools import partial
from typing import Annotated, Any

from anyio import to_thread
from fastapi import APIRouter, Request
from pydantic import Field, SkipValidation

from rewardline._pipeline.client.polling import Wait
from rewardline._pipeline.client.rollout_batcher import MOST_IN_A_COMMIT
from rewardline._pipeline.client.rollout_transport import StoreDesk
from rewardline._pipeline.client.store_transport import Core
from rewardline._pipeline.client.transport import single_group
from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.gateway.routes.batches import Run
from rewardline._pipeline.rollouts.results import RolloutResult
from rewardline._pipeline.rollouts.types import Content
from rewardline._pipeline.store.queue.singles_bulk import Arrival
from rewardline._pipeline.web.idempotency import Retries
from rewardline._pipeline.web.responses import Reply, Strict, refuse_query


class Single(Strict):
    """The arguments of `Client.score`."""

    run: Run = None
    prompt: SkipValidation[Content] = Field(examples=["2+2?"])
    completion: SkipValidation[Content] = Field(examples=["4"])
    reference: Any = Field(None, examples=["4"])
    group: SkipValidation[str | int | None] = None
    size: SkipValidation[int | None] = None
    position: SkipValidation[int | None] = None
    step: SkipValidation[int] = 0
    split: SkipValidation[str] = "train"
    rubric: SkipValidation[str] = "default"
    prompt_id: SkipValidation[str | int | None] = None
    metadata: SkipValidation[dict[str, Any] | None] = None
    length: SkipValidation[int | None] = None
    extra: SkipValidation[dict[str, Any] | None] = None
    scores: SkipValidation[dict[str, float | None] | None] = None
    wait_for_group: bool = False

    def as_group(self) -> dict[str, Any]:
        shared = ("prompt", "reference", "step", "split", "rubric", "prompt_id", "metadata")
        fields = {name: getattr(self, name) for name in shared}
        return single_group(self.completion, self.length, self.extra, self.scores, id=self.group, **fields)


class Many(Strict):
    rollouts: list[Single] = Field(max_length=MOST_IN_A_COMMIT)


class Tickets(Strict):
    run: Run = None
    rollouts: list[tuple[Annotated[int, Field(ge=0, lt=2**63)], bool]] = Field(
        description="Each rollout's id, with its `wait_for_group`."
    )


def routes(core: Core, retries: Retries) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["rollouts"])
    desk = StoreDesk(core.session)

    @router.post("/score", response_model=RolloutResult)
    async def score(request: Request, body: Single) -> Reply:
        """Score one rollout, alone or as one of `size` in `group`, and wait for it."""
        refuse_query(request)

        async def scored() -> RolloutResult:
            add = core.for_run(body.run).add_rollout
            return await asyncio.wrap_future(
                add(body.as_group(), body.size, body.position, body.wait_for_group)
            )

        return Reply(vars(await retries.once(request, scored)))

    def checked(one: Single) -> Arrival | InputError:
        try:
            return core.for_run(one.run).arrival(one.as_group(), one.size, one.position, one.wait_for_group)
        except InputError as error:
            return error

    def has_room(run: str) -> bool | None:
        return desk.room(run) > 0 or None

    @router.post("/rollouts")
    async def add(request: Request, body: Many) -> Reply:
        """Store rollouts in one commit. `rollouts` in the answer has an `id` or an `error` for each."""

        async def stored() -> list[int | InputError]:
            each = await to_thread.run_sync(list, map(checked, body.rollouts))
            arrivals = [one for one in each if isinstance(one, Arrival)]
            for run in {arrival.run for arrival in arrivals}:
                await Wait("room", None).until_async(partial(has_room, run))
            deliver = desk.delivery(arrivals)
            places = iter(await Wait("the store", None).until_async(deliver))
            return [next(places) if isinstance(one, Arrival) else one for one in each]

        places = await retries.once(request, stored)
        return Reply(
            {"rollouts": [{"id": at} if isinstance(at, int) else {"error": str(at)} for at in places]}
        )

    @router.post("/rollouts/results")
    def results(body: Tickets) -> Reply:
        """`results` in the answer has, for each rollout: its result, null if it is not ready, or an error."""
        found = desk.look(body.rollouts, core.for_run(body.run).run)
        return Reply(
            {"results": [vars(one) if isinstance(one, RolloutResult) else one and str(one) for one in found]}
        )

    return router
