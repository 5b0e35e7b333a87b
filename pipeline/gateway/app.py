"""The gateway's routes, put together.

A module of routes offers `routes(core, retries)`, and is named in `_MODULES`. The token, the size limit and
the error replies then apply to it. `transport.for_run(name)` gives a request's run.
"""

from importlib.metadata import version
from typing import Any

from fastapi_offline import FastAPIOffline
from starlette.types import ASGIApp

from rewardline._pipeline.client.store_transport import StoreTransport
from rewardline._pipeline.gateway.routes import allocation, batches, gpu, rollouts
from rewardline._pipeline.store.db.connection import StoreUnavailable
from rewardline._pipeline.store.db.migrate import stated_revision
from rewardline._pipeline.trainers import openrlhf
from rewardline._pipeline.trainers.nemo_gym import route
from rewardline._pipeline.trainers.slime import route as slime
from rewardline._pipeline.web.auth import DOCS_FILES, AuthMiddleware, declare_token
from rewardline._pipeline.web.idempotency import IdempotencyCache
from rewardline._pipeline.web.responses import JsonReply, Refusal, answer_errors

# Routes are tried in order, so those called for each rollout come first.
_MODULES = (rollouts, route, openrlhf, slime, batches, allocation, gpu)


def build_app(transport: StoreTransport, token: str, max_request_bytes: int) -> ASGIApp:
    app = FastAPIOffline(
        title="rewardline",
        summary="Rewards and advantages for reinforcement learning on language models",
        version=version("rewardline"),
        redoc_url=None,
        static_url=DOCS_FILES,
        default_response_class=JsonReply,
        responses={"default": {"model": Refusal, "description": "An error"}},
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    retries = IdempotencyCache()
    for module in _MODULES:
        app.include_router(module.routes(transport, retries))

    @app.get("/v1/info", tags=["gateway"])
    async def info() -> dict[str, Any]:
        """The rubrics, and what else a client checks its calls against."""
        return {
            "version": app.version,
            "run": transport.run,
            "max_request_bytes": max_request_bytes,
            "rubrics": {name: each.model_dump(mode="json") for name, each in transport.rubrics.items()},
            "routes": transport.info.routes and transport.info.routes.model_dump(mode="json"),
            "colocated": transport.info.colocated,
        }

    @app.get("/health", tags=["gateway"])
    def health() -> JsonReply:
        """Whether the store answers. It needs no token."""
        try:
            with transport.session.database.read() as connection:
                stated_revision(connection)
        except StoreUnavailable:
            return JsonReply({"error": "the store does not answer", "kind": "unavailable"}, 503)
        return JsonReply({"status": "ok"})

    answer_errors(app)
    declare_token(app.openapi())
    return AuthMiddleware(app, token, max_request_bytes)
