"""Run by NeMo Gym's interpreter: its agent, our resources server and a scripted policy, on loopback.

Reads dataset rows with their `response` from the file argv[1], and writes what Gym made of them to argv[2].
"""

import asyncio
import json
import sys
from importlib.metadata import version
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from nemo_gym.base_resources_server import BaseMultiRewardVerifyResponse
from nemo_gym.config_types import BaseServerConfig
from nemo_gym.failure_kinds import is_namespaced
from nemo_gym.global_config import get_global_config_dict
from nemo_gym.reward_profile import compute_aggregate_metrics
from nemo_gym.server_utils import ServerClient, get_global_aiohttp_client, get_response_json, raise_for_status
from omegaconf import OmegaConf
from responses_api_agents.simple_agent.app import SimpleAgent, SimpleAgentConfig

from ops.examples.nemo_gym.app import RewardlineConfig, RewardlineServer


async def main(rows):
    config = get_global_config_dict()
    client = ServerClient(
        head_server_config=BaseServerConfig(host="127.0.0.1", port=0), global_config_dict=config
    )

    def section(name):
        [kind] = OmegaConf.to_container(config[name]).values()
        [found] = kind.values()
        return found | {"name": name}

    policy = FastAPI()

    @policy.post("/v1/responses")
    async def respond(body: dict):
        return rows[int(body["metadata"]["row"])]["response"]

    ours = RewardlineServer(config=RewardlineConfig(**section("rewardline")), server_client=client)
    agent = SimpleAgent(config=SimpleAgentConfig(**section("rewardline_agent")), server_client=client)
    apps = {
        "policy_model": policy,
        "rewardline": ours.setup_webserver(),
        "rewardline_agent": agent.setup_webserver(),
    }
    servers = [
        uvicorn.Server(uvicorn.Config(app, port=section(name)["port"], log_level="warning"))
        for name, app in apps.items()
    ]
    serving = asyncio.gather(*(server.serve() for server in servers))
    while not all(server.started for server in servers):
        await asyncio.sleep(0.05)

    async def post(path, body):
        response = await client.post(server_name="rewardline_agent", url_path=path, json=body)
        await raise_for_status(response)
        return await get_response_json(response)

    def task(index, row):
        asked = row["responses_create_params"] | {"metadata": {"row": str(index)}}
        return {key: value for key, value in row.items() if key != "response"} | {
            "responses_create_params": asked
        }

    verified = await asyncio.gather(*(post("/run", task(*each)) for each in enumerate(rows)))
    for row in verified:
        BaseMultiRewardVerifyResponse.model_validate(row)
        assert not row["mask_sample"] or is_namespaced(row["failure_kind"])
    metrics = await post("/aggregate_metrics", {"verify_responses": verified})
    for server in servers:
        server.should_exit = True
    await serving
    await get_global_aiohttp_client().close()
    own = compute_aggregate_metrics(verified).model_dump(mode="json")
    return {"version": version("nemo-gym"), "verified": verified, "metrics": metrics, "own_metrics": own}


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(asyncio.run(main(json.loads(Path(sys.argv[1]).read_text())))))
