"""Routes behind `lend_gpu`."""

from typing import Annotated

from fastapi import APIRouter, Path
from pydantic import Field

from rewardline._pipeline.client.store_transport import StoreTransport
from rewardline._pipeline.common.errors import ConfigError
from rewardline._pipeline.web.idempotency import IdempotencyCache
from rewardline._pipeline.web.responses import JsonReply, StrictRequest

LoanId = Annotated[str, Path(pattern=r"^[\w-]{1,64}$")]


class Loan(StrictRequest):
    models: set[str] = Field(min_length=1)


def routes(transport: StoreTransport, retries: IdempotencyCache) -> APIRouter:
    router = APIRouter(prefix="/v1/gpu", tags=["colocated models"])

    @router.put("/loans/{id}")
    def lend(id: LoanId, body: Loan) -> JsonReply:
        """Let these models use the GPU. The loan ends unless it is renewed within 10 seconds."""
        if others := body.models.difference(transport.info.colocated):
            raise ConfigError(f"lend_gpu needs {min(others)} to have `colocated: true`")
        transport.lend(id, sorted(body.models))
        return JsonReply({"id": id})

    @router.delete("/loans/{id}")
    def end_loan(id: LoanId) -> JsonReply:
        """End a loan. The GPU is free once all the models' workers say so."""
        transport.end_loan(id)
        return JsonReply({"id": id})

    @router.get("")
    def workers() -> JsonReply:
        """The `model`, `state` and `problem` of each live worker of a colocated model."""
        keys = ("model", "state", "problem")
        return JsonReply({"workers": [dict(zip(keys, each, strict=True)) for each in transport.borrowers()]})

    return router
