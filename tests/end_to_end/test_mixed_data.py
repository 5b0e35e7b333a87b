"""Routes, references of a component's own, `needs` and scheduled weights, through every door."""

import asyncio
import json

import pytest

from ops.harness.deployment import group, rubric
from ops.harness.gateway import TOKEN, Gateway
from rewardline import AsyncClient, InputError
from rewardline._pipeline.trainers import TrainerAdapter, TrainerCapabilities

FUNCTIONS = """
import os

def equal(completion, reference, metadata):
    if completion.startswith("flaky") and not os.path.exists(metadata["mended"]):
        raise RuntimeError("not yet")
    return float(completion.endswith(reference))

def shortest_right(completions, scores):
    right = [text for text, score in zip(completions, scores["correct"]) if score]
    return [float(text in right and len(text) == min(map(len, right))) for text in completions]

def fallback(scores):
    return 0.5 if scores["correct"] is None else 0
"""
EQUAL = {"type": "function", "function": "equal", "on_failure": 0}
SHORTEST = {"type": "function", "function": "shortest_right", "scope": "group", "needs": ["correct"]}
FALLBACK = {"type": "function", "function": "fallback", "needs": "correct", "on_failure": 0}
CONFIG = {
    "functions": {name: f"functions.py:{name}" for name in ("equal", "shortest_right", "fallback")},
    "routes": {"field": "data_source", "rubrics": {"quiz/hard": "double", "quiz*": "single"}},
    "rubrics": {
        "single": rubric(correct=EQUAL | {"reference": "metadata.gold"}, fallback=FALLBACK),
        "double": rubric(correct=EQUAL) | {"reward": "3 * correct - 1"},
        "shortest": rubric("none", correct=EQUAL | {"weight": 0}, wins=SHORTEST),
        "warming": rubric(correct=EQUAL | {"weight": "min(step / 10, 1)"}),
    },
}
EASY = {"data_source": "quiz/easy", "gold": 5}


@pytest.fixture(scope="module")
def gateway(deploy):
    with deploy("embedded", CONFIG, FUNCTIONS) as deployment:
        yield Gateway(deployment)


def test_routes_are_alike_everywhere(gateway):
    groups = [group("4", "5", reference="4", **each) for each in (EASY, {"data_source": "quiz/hard"})]
    expected = [[0, 1], [2, -1]]
    assert [each["rewards"] for each in gateway.deployment.score(groups, in_process=True).results] == expected
    batch = gateway.http.post("/v1/batches", json={"groups": groups}).json()["id"]
    assert [
        each["rewards"] for each in gateway.http.get(f"/v1/batches/{batch}?wait=60").json()["results"]
    ] == expected
    with gateway.client() as remote:
        for client in (gateway.deployment.client(), remote):
            assert [each.rewards for each in client.submit(groups).wait()] == expected
            assert client.score("p", "5", reference="4", metadata=EASY).reward == 1
            with pytest.raises(InputError, match="no rubric is for `data_source` 'chat'"):
                client.submit([group("4", data_source="chat")])

    async def scored():
        async with AsyncClient(url=gateway.url, token=TOKEN) as client:
            return await client.score("p", "5", metadata=EASY)

    assert asyncio.run(scored()).reward == 1
    single = {"prompt": "p", "completion": "5", "metadata": EASY}
    assert gateway.http.post("/v1/score", json=single).json()["reward"] == 1
    assert gateway.http.post("/slime", json={"prompt": "p", "response": "5", **EASY}).json() == 1
    query = {"query": ["p4"], "prompts": ["p"], "labels": [{"data_source": "quiz/hard", "answer": "4"}]}
    assert gateway.http.post("/openrlhf?reference_field=label.answer", json=query).json()["rewards"] == 2


def test_a_remote_adapter_gets_the_routes(gateway, monkeypatch):
    monkeypatch.setenv("REWARDLINE_TOKEN", TOKEN)
    adapter = TrainerAdapter(TrainerCapabilities("T", holds="batch", masks=True), url=gateway.url)
    assert (list(adapter.rubrics), adapter.fields({"metadata": EASY})["rubric"]) == (
        ["double", "single"],
        "single",
    )
    adapter.close()


def test_a_function_runs_though_what_it_needs_has_failed(gateway):
    one = gateway.deployment.client().score("p", "5", metadata={"data_source": "quiz"})
    assert one.errors["correct"].startswith("invalid: reference: ")
    assert (one.scores["fallback"], one.reward) == (0.5, 0.5)


def test_the_shortest_right_answer_wins_and_retry_and_replay_follow(gateway, tmp_path):
    deployment, mended = gateway.deployment, tmp_path / "mended"
    client = deployment.client("shortest")
    given = group("5", "it is surely 4", "I believe 4", "flaky 4", reference="4", mended=str(mended), id="g")
    [result] = client.submit([given], rubric="shortest").wait()
    assert result.advantages == result.rewards == [0, 0, 1, 0]

    mended.touch()
    assert deployment.call("retry", "shortest").returncode == 0
    assert client.collect(["g"]).wait()[0].advantages == [0, 0, 0, 1]

    other = json.loads(json.dumps(CONFIG))
    other["rubrics"]["shortest"]["components"]["correct"]["reference"] = "'5'"
    (deployment.folder / "other.yaml").write_text(json.dumps(other))
    done = deployment.call("replay", "shortest", "--config", "other.yaml", "--run", "replayed", "--rescore")
    assert done.returncode == 0, done.stderr
    found = deployment.sql("SELECT advantage FROM rollout_rewards WHERE run = 'replayed' ORDER BY position")
    assert found == [(1,), (0,), (0,), (0,)]


def gym(gateway, query, **row):
    said = {"type": "message", "role": "assistant", "content": "4"}
    row |= {"responses_create_params": {"input": "p"}, "response": {"output": [said]}, "expected_answer": "4"}
    return gateway.http.post(f"/nemo-gym/verify{query}", json=row).json()


def test_a_weight_follows_the_step_where_there_is_one(gateway):
    client = gateway.deployment.client()
    assert [client.score("p", "4", reference="4", rubric="warming", step=n).reward for n in (0, 5)] == [
        0,
        0.5,
    ]
    assert gym(gateway, "?rubric=warming&step=2")["reward_components"] == {"correct": 0.2}
    refusals = [
        gym(gateway, "?rubric=warming"),
        gateway.http.post("/slime?rubric=warming", json={"prompt": "p", "response": "4"}).json(),
    ]
    assert all("does not say which step" in json.dumps(each) for each in refusals)


def test_gyms_components_add_up_to_a_reward_expression(gateway):
    answer = gym(gateway, "", data_source="quiz/hard")
    assert (answer["reward"], answer["reward_components"]) == (2, {"correct": 1, "rewardline/rest": 1})
