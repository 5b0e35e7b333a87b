"""The core of a client that speaks only to a gateway."""

import math
import secrets
import time
from collections.abc import Sequence
from functools import partial
from typing import Any
from urllib.parse import quote

from rewardline._pipeline.allocation.history import History, Query
from rewardline._pipeline.client.http import GatewayHttp, checked_token, checked_url, encoded
from rewardline._pipeline.client.polling import Poller
from rewardline._pipeline.client.rollout_batcher import RolloutBatcher
from rewardline._pipeline.client.rollout_transport import PreparedSubmit
from rewardline._pipeline.client.submitter import NO_ROOM
from rewardline._pipeline.client.transport import ConfigInfo, Transport
from rewardline._pipeline.common.errors import InputError, RewardlineError
from rewardline._pipeline.config.routes import Routes
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.results import ComponentResult, GroupResult, RolloutResult
from rewardline._pipeline.scoring.groups import CheckedGroup
from rewardline._pipeline.store.queue.poll import RolloutRef
from rewardline._pipeline.store.queue.singles_bulk import RolloutSubmission

WAIT_FOR_ROOM_SECONDS = 10


class GatewayRolloutTransport:
    def __init__(self, gateway: GatewayHttp, details: bool = False) -> None:
        self._gateway, self._query = gateway, _asking(details)

    def room(self, run: str) -> float:
        return math.inf  # the gateway holds back its answer

    def prepare_submit(self, submissions: Sequence[RolloutSubmission]) -> PreparedSubmit:
        body = encoded({"rollouts": [_as_sent(submission) for submission in submissions]})
        places: list[int | InputError] = []
        if self._gateway.fits(body):
            send = partial(self._gateway.call, "POST", "/v1/rollouts", body, secrets.token_hex(16))

            def deliver() -> list[int | InputError]:
                if not places:  # as one half, it is called again while the other is retried
                    places.extend(each.get("id") or InputError(each["error"]) for each in send()["rollouts"])
                return places

            return deliver
        if len(submissions) == 1:
            return lambda: [self._gateway.too_large(body)]
        half = len(submissions) // 2
        first, second = self.prepare_submit(submissions[:half]), self.prepare_submit(submissions[half:])
        return lambda: first() + second()

    def fetch_results(
        self, refs: Sequence[RolloutRef], run: str
    ) -> list[RolloutResult | RewardlineError | None]:
        found = self._gateway.call(
            "POST", f"/v1/rollouts/results{self._query}", {"run": run, "rollouts": refs}
        )["results"]
        return [
            RewardlineError(each) if isinstance(each, str) else each and RolloutResult(**each)
            for each in found
        ]


class GatewayConnections:
    """What a client holds in one process."""

    def __init__(self, gateway: GatewayHttp, info: ConfigInfo, details: bool) -> None:
        self.gateway, self.info, self.singles = (
            gateway,
            info,
            RolloutBatcher(GatewayRolloutTransport(gateway, details)),
        )

    def close(self) -> None:
        self.singles.close()
        self.gateway.close()


class GatewayTransport(Transport[GatewayConnections]):
    def __init__(self, url: str, token: str | None, run: str | None, details: bool = False) -> None:
        super().__init__(run, details)
        self._url, self._token = checked_url(url), checked_token(token)
        self._info: ConfigInfo | None = None
        self._most_bytes: int | None = None

    @property
    def info(self) -> ConfigInfo:
        if self._info is None:
            self._info = self._connected.info
        return self._info

    def _open(self) -> GatewayConnections:
        gateway = GatewayHttp(self._url, self._token)
        try:
            # A copy in another process does not ask again, so it can wait out a gateway that is away.
            self._info = self._info or self._ask(gateway)
        except BaseException:
            gateway.close()
            raise
        gateway.most_bytes = self._most_bytes
        return GatewayConnections(gateway, self._info, self.details)

    def _ask(self, gateway: GatewayHttp) -> ConfigInfo:
        told = gateway.call("GET", "/v1/info")
        try:
            rubrics = {name: Rubric.model_validate(each) for name, each in told["rubrics"].items()}
            self._most_bytes = told["max_request_bytes"]
            routes = Routes.model_validate(told["routes"]) if told.get("routes") else None
            return ConfigInfo(gateway.name, rubrics, told["colocated"], routes)
        except (KeyError, ValueError):
            version = told.get("version", "unknown")
            raise RewardlineError(
                f"{gateway.name}: its version, {version}, does not suit this client"
            ) from None

    def call(self, method: str, path: str, body: Any = None, key: str | None = None) -> Any:
        return self._connected.gateway.call(method, path, body, key)

    def submit_checked(self, groups: Sequence[CheckedGroup], timeout: float | None = None) -> str:
        body, key = (
            encoded({"run": self.run, "groups": [each.as_given() for each in groups]}),
            secrets.token_hex(16),
        )
        wait, started = Poller("room for the batch", timeout, NO_ROOM), time.monotonic()

        def send() -> str | None:
            left = WAIT_FOR_ROOM_SECONDS if timeout is None else started + timeout - time.monotonic()
            path = f"/v1/batches?wait={min(max(left, 0), WAIT_FOR_ROOM_SECONDS):.3f}"
            try:
                return str(self.call("POST", path, body, key)["id"])
            except TimeoutError as error:
                wait.warn_after(WAIT_FOR_ROOM_SECONDS, f"submit waits: {error}")
                return None

        return wait.until(send)

    def _collect(self, names: list[str], step: int | None, split: str) -> str:
        body = {"run": self.run, "groups": names, "step": step, "split": split}
        return str(self.call("POST", "/v1/collect", body)["id"])

    def _run_of(self, batch_id: str) -> str:
        return str(self.call("GET", f"/v1/batches/{quote(batch_id, safe='')}?results=false")["run"])

    def poll(self, batch_id: str, run: str) -> list[GroupResult] | None:
        return _results(self.call("GET", f"/v1/batches/{batch_id}{_asking(self.details)}")["results"])

    def newly_done(self, batch_id: str, run: str, seen: set[int]) -> list[GroupResult] | None:
        answer = self.call(
            "POST", f"/v1/batches/{batch_id}/completed{_asking(self.details)}", {"seen": list(seen)}
        )
        seen.update(answer["seen"])
        return _results(answer["results"])

    def close_batch(self, batch_id: str) -> None:
        self.call("POST", f"/v1/batches/{batch_id}/close")

    def history(self, query: Query) -> History:
        return History(**self.call("POST", "/v1/allocate/history", vars(query)))

    def lend(self, loan_id: str, models: list[str]) -> None:
        self.call("PUT", f"/v1/gpu/loans/{loan_id}", {"models": models})

    def end_loan(self, loan_id: str) -> None:
        self.call("DELETE", f"/v1/gpu/loans/{loan_id}")

    def borrowers(self) -> list[tuple[str, str, str | None]]:
        return [
            (each["model"], each["state"], each["problem"]) for each in self.call("GET", "/v1/gpu")["workers"]
        ]


def _asking(details: bool) -> str:
    return "?details=true" if details else ""


def _as_sent(submission: RolloutSubmission) -> dict[str, Any]:
    """As `POST /v1/score` takes it."""
    one = submission.single
    return {
        "run": submission.run,
        "group": one.id,
        "size": submission.size,
        "position": submission.position,
        "wait_for_group": submission.compared,
        "completion": one.completions[0],
        "length": one.lengths and one.lengths[0],
        "extra": one.extras and one.extras[0],
        "scores": {name: values[0] for name, values in one.scores.items()},
        **{key: getattr(one, key) for key in _GROUP_FIELDS},
    }


_GROUP_FIELDS = ("prompt", "reference", "step", "split", "rubric", "prompt_id", "metadata")


def _results(lines: list[dict[str, Any]] | None) -> list[GroupResult] | None:
    if lines is None:
        return None
    for line in lines:
        line.setdefault("errors", [None] * len(line["rewards"]))
        line["components"] = {name: ComponentResult(**each) for name, each in line["components"].items()}
    return [GroupResult(**line) for line in lines]
