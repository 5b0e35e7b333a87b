"""Turns and own prompts through real workers: by client, by gateway and by file."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from ops.harness.gateway import Gateway
from rewardline import Group, InputError
from tests.support.turns import BY_TURN, talk, turn_rubric

FUNCTIONS = """
def said(turns, prompt, scores):
    return [float(turn) * len(prompt) * scores["bonus"] for turn in turns]
"""
RUBRIC = turn_rubric(
    said={"type": "function", "function": "said", "scope": "turn", "needs": "bonus"},
    bonus=BY_TURN | {"weight": 0},
) | {"own_prompts": True}
CONFIG = {"functions": {"said": "functions.py:said"}, "rubrics": {"default": RUBRIC}}

PROMPTS, COMPLETIONS, BONUS = ["a", "bb"], [talk(1, 2), talk(0.5, 0, 0)], [[1, None], [0, 0.5, 0.5]]
SCORES, ADVANTAGES = [[1, 2], [1, 0, 0]], [[2, 2], [-2, -2, -1]]


@pytest.fixture(scope="module")
def deployment(deploy):
    with deploy("redis", CONFIG, FUNCTIONS) as deployment:
        deployment.start_workers("rules", "aggregator")
        yield deployment


@pytest.fixture(scope="module", params=["store", "gateway"])
def client(deployment, request):
    with deployment.client() if request.param == "store" else Gateway(deployment).client() as client:
        yield client


def test_a_whole_group(client):
    [result] = client.submit([Group(prompts=PROMPTS, completions=COMPLETIONS, scores={"bonus": BONUS})]).wait(
        30
    )
    assert result.turn_advantages == ADVANTAGES
    assert [result.components[name].turn_scores for name in ("said", "bonus")] == [SCORES, BONUS]


def test_single_rollouts_and_collect(client):
    def score(at, **fields):
        place = {"group": "g", "size": 2, "position": at, "wait_for_group": True}
        return client.score(PROMPTS[at], COMPLETIONS[at], scores={"bonus": BONUS[at]}, **place, **fields)

    with pytest.raises(InputError, match="pass the task's `prompt_id`"):
        score(0)
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda at: score(at, prompt_id="task"), range(2)))
    assert [each.turn_advantages for each in results] == ADVANTAGES
    assert [each.turn_scores["said"] for each in results] == SCORES
    assert client.collect(["g"]).wait(30)[0].turn_advantages == ADVANTAGES


def test_a_file_of_rollouts_and_its_export_in_each_format(deployment):
    rows = [
        {"prompt": prompt, "completion": completion, "bonus": bonus, "prompt_id": "task"}
        for prompt, completion, bonus in zip(PROMPTS, COMPLETIONS, BONUS, strict=True)
    ]
    done = deployment.score(rows, "--run", "file", in_process=True)
    assert done.results[0]["turn_advantages"] == ADVANTAGES, done.stderr
    for name in ("out.jsonl", "out.parquet", "out.csv"):
        assert deployment.call("export", "file", "--out", name).returncode == 0
        done = deployment.call("score", name, "--config", "rewards.yaml")
        assert json.loads(done.stdout)["turn_advantages"] == ADVANTAGES, done.stderr

    done = deployment.score([row | {"prompt_id": None} for row in rows], in_process=True)
    assert "a row needs `group_id` or `prompt_id`" in done.stderr
