"""Run by NeMo Gym's interpreter: two of its own resources servers, on loopback at the port argv[1]."""

import sys
from unittest.mock import MagicMock

import uvicorn
from fastapi import FastAPI
from nemo_gym.server_utils import ServerClient
from resources_servers.example_tool_call_multireward import app as tools
from resources_servers.mcqa import app as mcqa

if __name__ == "__main__":
    app = FastAPI()
    for name, server, config in [
        ("mcqa", mcqa.MCQAResourcesServer, mcqa.MCQAResourcesServerConfig),
        ("tools", tools.ToolCallMultiRewardResourcesServer, tools.ToolCallMultiRewardResourcesServerConfig),
    ]:
        settings = config(host="127.0.0.1", port=0, entrypoint="app.py", name=name)
        # Neither calls another server.
        app.mount(
            f"/{name}", server(config=settings, server_client=MagicMock(spec=ServerClient)).setup_webserver()
        )
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
