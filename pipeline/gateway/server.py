"""The gateway's process."""

import os
from contextlib import closing

import uvicorn
from fastapi import FastAPI, Response

from pipeline.client.core import Core
from pipeline.config.schema import Config
from pipeline.errors import ConfigError
from pipeline.store.database import StoreUnavailable
from pipeline.store.schema import stated_revision


def serve(config: Config, host: str, port: int, run: str | None) -> None:
    if not os.environ.get("REWARDLINE_TOKEN"):
        raise ConfigError("REWARDLINE_TOKEN is not set")
    with closing(Core(config, run)) as core:
        database, app = core.session.database, FastAPI()

        @app.get("/health")
        def health(response: Response) -> dict[str, str]:
            try:
                with database.read() as connection:
                    stated_revision(connection)
            except StoreUnavailable:
                response.status_code = 503
                return {"error": "the store does not answer"}
            return {"status": "ok"}

        uvicorn.run(app, host=host, port=port, access_log=False)
