import asyncio
import json
from pathlib import Path

import pytest
import yaml

from ops.examples.agent import train as agent
from ops.examples.async_loop import train
from ops.examples.async_loop.toy_policy import GROUP_SIZE, ToyPolicy
from tests.support.shared import shared_lines

EXAMPLES = Path(__file__).parents[2] / "ops" / "examples"
CITIES = ["San Francisco", "New York", "Seattle", "London", "Tokyo"]  # by task index


@pytest.fixture(scope="module")
def deployment(deploy):
    """One stack for all examples: the loop's rubric is `default`."""
    config = {"functions": {}, "rubrics": {}}
    for folder, name in ("async_loop", "default"), ("tool_calls", "tools"), ("agent", None):
        shipped = yaml.safe_load((EXAMPLES / folder / "rewards.yaml").read_text())
        config["functions"] |= {key: f"{EXAMPLES / folder}/{at}" for key, at in shipped["functions"].items()}
        config["rubrics"] |= {name: shipped["rubrics"]["default"]} if name else shipped["rubrics"]
    with deploy("embedded", config) as deployment:
        deployment.client()
        yield deployment


def test_the_loop_trains_on_groups_that_are_not_flat_and_scores_each_once(deployment, monkeypatch):
    monkeypatch.setattr(train, "MARGIN", 1)  # so that it has to sample more
    policy, updates = ToyPolicy(0), []
    update = policy.update
    policy.update = lambda results: (updates.append(results), update(results))

    async def run():
        async with deployment.async_client("loop") as client:
            loop = train.Loop(client, policy)
            await loop.train(2, overlap=True)
            return loop

    assert asyncio.run(run()).dropped > 0 and policy.skill > -1
    assert [[result.step for result in results] for results in updates] == [[0] * 10, [1] * 10]
    assert all(set(result.components["correct"].scores) == {0, 1} for each in updates for result in each)
    assert sum(sum(result.advantages) for result in updates[0]) == pytest.approx(0, abs=1e-6)
    [(groups, scores)] = deployment.sql(
        "SELECT count(DISTINCT group_id), count(*) FROM component_scores WHERE run = 'loop'"
    )
    assert groups > 20 and scores == groups * GROUP_SIZE * 2


def test_each_fault_of_a_tool_call_costs_its_own_component(deployment):
    group = json.loads((EXAMPLES / "tool_calls" / "groups.jsonl").read_text())
    [result] = deployment.client().submit([group], rubric="tools").wait()
    assert {name: each.scores for name, each in result.components.items()} == {
        "correctness": [1, 1, 0, 0, 0, 0],
        "schema_valid": [1, 1, 1, 0, 0, None],
        "format": [1, 0, 1, 1, 1, 0],
    }
    # The same sum, which GRPO would tie.
    assert result.rewards[1] == result.rewards[2] and result.advantages[1] > result.advantages[2]


def test_tool_call_scores_equal_nemo_gyms_on_its_rollouts(deployment):
    rows = shared_lines("data/dumps/nemo_gym_example_tool_call_multireward.jsonl")
    groups = [
        {
            "prompt": row["responses_create_params"]["input"],
            "tools": row["responses_create_params"]["tools"],
            "reference": [{"name": "get_weather", "arguments": {"city": CITIES[row["_ng_task_index"]]}}],
            # The second stops at the call, as the prompt asks.
            "completions": [row["response"]["output"], row["response"]["output"][:2]],
        }
        for row in rows
    ]
    results = deployment.client().submit(groups, rubric="tools").wait()
    for row, result in zip(rows, results, strict=True):
        assert {name: each.scores[0] for name, each in result.components.items()} == row["reward_components"]
        assert result.rewards == [row["reward"], 3]
        assert result.advantages[0] < 0 < result.advantages[1]


@pytest.mark.parametrize("rubric", ["rollout", "state"])
def test_the_agent_learns_its_way_out(deployment, rubric):
    async def run():
        async with deployment.async_client(f"agent-{rubric}") as client:
            return [reward async for reward in agent.train(client, rubric, learning_rate=1.0, steps=10)]

    rewards = asyncio.run(run())
    assert rewards[0] < 0.35 and rewards[-1] > rewards[0] + 0.15
