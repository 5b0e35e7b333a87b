"""Routes behind `lend_gpu`."""

from typing import Annotated

from fastapi import APIRouter, Path
from pydantic import Field

from rewardline._pipeline.client.store_transport import Core
from rewardline._pipeline.common.errors import ConfigError
from rewardline._pipeline.web.idempotency import Retries
from rewardline._pipeline.web.responses import Reply, Strict

LoanId = Annotated[str, Path(pattern=r"^[\w-]{1,64}$")]


class Loan(Strict):
    models: set[str] = Field(min_length=1)


def routes(core: Core, retries: Retries) -> APIRouter:
    router = APIRouter(prefix="/v1/gpu", tags=["colocated models"])

    @router.put("/loans/{id}")
    def lend(id: LoanId, body: Loan) -> Reply:
        """Let these models use the GPU. The loan ends unless it is renewed within 10 seconds."""
        if others := body.models.difference(core.info.colocated):
            raise ConfigError(f"lend_gpu needs {min(others)} to have `colocated: true`")
        core.lend(id, sorted(body.models))
        return Reply({"id": id})

    @router.delete("/loans/{id}")
    def end_loan(id: LoanId) -> Reply:
        """End a loan. The GPU is free once all the models' workers say so."""
        core.end_loan(id)
        return Reply({"id": id})

    @router.get("")
    def workers() -> Reply:
        """The `model`, `state` and `problem` of each live worker of a colocated model."""
        keys = ("model", "state", "problem")
        return Reply({"workers": [dict(zip(keys, each, strict=True)) for each in core.borrowers()]})

    return router
