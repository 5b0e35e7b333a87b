"""A real viewer: the `view` command of a Deployment, on a free port."""

import subprocess
from typing import Any

import httpx

from ops.harness.deployment import COMMAND, Deployment
from ops.harness.servers import eventually


class RunningViewer:
    """It ends with its deployment."""

    def __init__(self, deployment: Deployment, *arguments: str) -> None:
        command = [*COMMAND, "view", "--port", "0", *arguments]
        self.process = deployment.spawn(command, stdout=subprocess.PIPE, text=True)
        assert self.process.stdout
        self.url = self.process.stdout.readline().removeprefix("viewer: ").strip()
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)
        assert self.http.get("/health").is_success

    def settled(self, path: str, **parameters: Any) -> str:
        """The page, once the viewer has read all that it is about."""

        def look() -> str | None:
            page = self.http.get(path, params=parameters or None).raise_for_status().text
            return None if "data-hurry" in page else page

        return eventually(look, 600)
