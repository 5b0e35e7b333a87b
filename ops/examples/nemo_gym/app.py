"""A NeMo Gym resources server that has a rewardline gateway verify its rollouts.

It runs in Gym's environment, needs no rewardline there, and reads REWARDLINE_TOKEN.
"""

import os
from typing import Any

from nemo_gym.base_resources_server import BaseResourcesServerConfig, SimpleResourcesServer
from nemo_gym.config_types import AggregateMetrics, AggregateMetricsRequest
from nemo_gym.server_utils import get_response_json, raise_for_status, request


class RewardlineConfig(BaseResourcesServerConfig):  # type: ignore[misc]
    gateway: str
    options: dict[str, Any]


class RewardlineServer(SimpleResourcesServer):  # type: ignore[misc]
    config: RewardlineConfig

    # A plain dict, since Gym's request model would drop the dataset's own columns.
    async def verify(self, body: dict[str, Any]) -> dict[str, Any]:
        return await self._post("verify", body, self.config.options)

    async def aggregate_metrics(self, body: AggregateMetricsRequest) -> AggregateMetrics:
        metrics = await super().aggregate_metrics(body)
        # Gym's own figures skip masked rows, and so would miss their failures.
        ours = await self._post("aggregate_metrics", body.model_dump(), {})
        for part in ("agent_metrics", "key_metrics"):
            getattr(metrics, part).update({key: n for key, n in ours[part].items() if "/rewardline/" in key})
        return metrics

    async def _post(self, route: str, body: dict[str, Any], query: dict[str, Any]) -> dict[str, Any]:
        url = f"{self.config.gateway.rstrip('/')}/nemo-gym/{route}"
        headers = {"Authorization": f"Bearer {os.environ['REWARDLINE_TOKEN'].strip()}"}
        response = await request("POST", url, json=body, params=query, headers=headers)
        await raise_for_status(response)
        return dict(await get_response_json(response))


if __name__ == "__main__":
    RewardlineServer.run_webserver()
