"""Real rollouts through a rule, a judge and a reward model, from the one command."""

import pytest

from ops.harness.deployment import rubric
from ops.harness.hub_models import smollm2_reward_model
from ops.harness.servers import judge_sim
from tests.support.llama import llama_server
from tests.support.models import tiny_reward_model
from tests.support.shared import shared_lines

ASK = "Question: {{ prompt }}\nAnswer: {{ completion }}\nRate the answer from 0 to 10."


def config(url, model, **judge):
    quality = {
        "type": "judge",
        "endpoints": "main",
        "scale": [0, 10],
        "hedge": False,
        "when": "correct > 0",
        **judge,
    }
    liked = {"type": "reward_model", "model": "preference", "when": "metadata.sampled"}
    return {
        "endpoints": {"main": {"url": url, "model": "judge"}},
        "models": {"preference": {"path": str(model)}},
        "rubrics": {"default": rubric("gdpo", correct={"type": "math"}, quality=quality, liked=liked)},
    }


@pytest.mark.parametrize(
    ("where", "count"),
    [
        ("production", 48),
        pytest.param("production", 800, marks=pytest.mark.thorough),
        pytest.param("embedded", 80, marks=pytest.mark.thorough),
    ],
)
def test_gsm8k_is_scored_and_scoring_it_again_buys_nothing(deploy, tmp_path, where, count):
    groups = [
        line | {"sampled": index % 40 == 0}
        for index, line in enumerate(shared_lines("data/groups/gsm8k.jsonl")[:count])
    ]
    model = tiny_reward_model(tmp_path / "model")
    prompt = ASK + " quality={{ (completion | length) % 11 }}"
    with judge_sim() as sim, deploy(where, config(sim.url, model, prompt=prompt)) as deployment:
        if where == "production":
            deployment.start_workers("rules", "judge", "gpu", "aggregator")
        deployment.client()  # so that the embedded stack loads its model only once
        first = deployment.score(groups)
        assert first.returncode == 0, first.stderr
        for given, result in zip(groups, first.results, strict=True):
            scores = {name: each["scores"] for name, each in result["components"].items()}
            assert (result["id"], scores["correct"]) == (given["id"], given["labels"])
            rollouts = zip(given["completions"], given["labels"], strict=True)
            assert scores["quality"] == [len(text) % 11 / 10 if label else None for text, label in rollouts]
            assert [score is not None for score in scores["liked"]] == [given["sampled"]] * 4
        bought = sim.count()
        right = sum(sum(each["labels"]) for each in groups)
        assert 0.95 * right < bought <= right  # a few rollouts are identical

        again = deployment.score(groups, "--run", "again", in_process=True)
        assert again.results == first.results
        assert sim.count() == bought
        assert deployment.sql("SELECT sum(tokens) FROM component_scores WHERE run = 'again'") == [(0,)]


@pytest.mark.thorough
def test_a_real_language_model_judges_and_rewards(deploy, tmp_path):
    groups = [
        line | {"sampled": True} for line in shared_lines("data/groups/gsm8k.jsonl") if any(line["labels"])
    ][:3]
    params = {"temperature": 0, "max_tokens": 12, "grammar": 'root ::= "Score: " ([0-9] | "10")'}
    model = smollm2_reward_model(tmp_path / "model", num_hidden_layers=2)  # all 30 are slow
    with (
        llama_server() as url,
        deploy(
            "embedded", config(url, model, prompt=ASK, params=params), REWARDLINE_RULE_PROCESSES="1"
        ) as deployment,
    ):
        done = deployment.score(groups, in_process=True)
        assert done.returncode == 0, done.stderr
        judged = deployment.sql(
            "SELECT score, detail, tokens FROM component_scores WHERE component = 'quality' AND score >= 0"
        )
    assert len(judged) == sum(sum(each["labels"]) for each in groups)
    assert all(detail == f"Score: {score * 10:.0f}" and tokens > 20 for score, detail, tokens in judged)
    assert len(set(done.results[0]["components"]["liked"]["scores"])) == 4
