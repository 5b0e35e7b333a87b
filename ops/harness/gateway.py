"""A real gateway: the `serve` command of a Deployment, on a free port of loopback."""

import httpx

from ops.harness.deployment import COMMAND, Deployment
from ops.harness.servers import eventually, free_port
from rewardline import Client

TOKEN = "a+token/for=the-gateway"


class Gateway:
    """It ends with its deployment. `http` sends the token; `url` and TOKEN are for other callers."""

    def __init__(self, deployment: Deployment, *arguments: str, **variables: str) -> None:
        self.deployment, self._arguments, self.port = deployment, arguments, free_port()
        deployment.env.update(REWARDLINE_TOKEN=TOKEN, **variables)
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60)
        self._log = deployment.folder / f"gateway-{self.port}.log"
        self.start()

    def start(self) -> None:
        command = [*COMMAND, "serve", "--config", "rewards.yaml", "--port", str(self.port), *self._arguments]
        with self._log.open("a") as log:
            self.process = self.deployment.spawn(command, stdout=log, stderr=log)
        eventually(self._answers)

    def _answers(self) -> bool:
        assert self.process.poll() is None, self.log()
        try:
            return self.http.get("/health").is_success
        except httpx.TransportError:
            return False

    def log(self) -> str:
        return self._log.read_text()

    def client(self, run: str | None = None) -> Client:
        return Client(url=self.url, token=TOKEN, run=run)
