import json

import pytest

from ops.harness.deployment import group
from ops.harness.servers import judge_sim, scripted
from rewardline import ConfigError
from rewardline._pipeline.config.lint import traps
from rewardline._pipeline.config.loading import load_config
from rewardline._pipeline.config.recipes import RECIPES, recipe_text
from rewardline._pipeline.rollouts.results import RolloutResult
from rewardline._pipeline.rollouts.types import Rollout
from rewardline._pipeline.scoring.rewards import rewards_of
from rewardline._pipeline.trainers.verl.results import scores_of
from tests.support.shared import CHECKOUT


@pytest.fixture(autouse=True)
def one_rule_process(monkeypatch):
    monkeypatch.setenv("REWARDLINE_RULE_PROCESSES", "1")  # each loads SymPy


def score(deployment, recipe, groups):
    done = deployment.score(groups, "--config", f"recipe:{recipe}", in_process=True)
    assert done.returncode in (0, 1), done.stderr
    return done.results


def test_fapo(deploy):
    def right(reply):
        return f"{scripted(reply)}\n\\boxed{{4}}"

    train = group(
        r"\boxed{5}",
        right("Its \\boxed{4} is fine. \\boxed{\\text{\u22121}}"),
        right(r"\boxed{0}"),
        right(r"\boxed{12}"),
        right(r"Its \boxed{4} is fine."),
    )
    test = group(right(r"\boxed{0}"), r"\boxed{5}", split="test")
    with judge_sim() as sim, deploy("embedded", {}, OPENAI_API_BASE=sim.url) as deployment:
        trained, tested = score(deployment, "fapo", [each | {"reference": "4"} for each in (train, test)])
        assert (trained["rewards"], tested["rewards"]) == ([-1, 1, 0, 0, None], [1, -1])
        assert trained["components"]["flawed"]["errors"][4].startswith("unreadable: ")
        assert sim.count() == 3 + 4
        assert "Step 1: \\boxed{4}" in sim.last()["messages"][0]["content"]


def test_fapo_can_add_the_overlong_penalty_and_gives_verl_acc(monkeypatch):
    monkeypatch.setenv("OPENAI_API_BASE", "http://127.0.0.1:1/v1")
    monkeypatch.setenv("FAPO_MAX_RESPONSE_LENGTH", "8192")
    rubric = load_config("recipe:fapo").sections.rubrics["default"]
    rollout = Rollout(0, "p", "c", length=5120)
    scores = {
        "correct": 1.0,
        "flawed": 0.0,
        "overlong": rubric.components["overlong"].outcome("", rollout).score,
    }
    assert rewards_of(rubric, [scores], [rollout], 0).totals == [0.75]
    assert scores_of(RolloutResult(reward=0.75, scores=scores, errors={}), rubric)["acc"] == 1
    monkeypatch.setenv("FAPO_MAX_RESPONSE_LENGTH", "2048")
    with pytest.raises(ConfigError, match="FAPO_OVERLONG_BUFFER, 4096, exceeds"):
        load_config("recipe:fapo")


def test_mixed(deploy):
    groups = list(map(json.loads, (CHECKOUT / "ops/examples/mixed/groups.jsonl").read_text().splitlines()))
    chat = group(scripted("Score: 10"), scripted("Score: 0"), data_source="chat")
    with judge_sim() as sim, deploy("embedded", {}, OPENAI_API_BASE=sim.url) as deployment:
        assert [each["rewards"] for each in score(deployment, "mixed", [*groups, chat])] == [[1, 0]] * 8


def test_search_qa(deploy):
    completions = [
        "<search>capital</search><information>Sydney?</information><answer>Canberra</answer>",
        scripted("Verdict: yes") + "<answer>Canberra, ACT</answer>",
        scripted("Verdict: no") + "<answer>Sydney</answer>",
    ]
    with judge_sim() as sim, deploy("embedded", {}, OPENAI_API_BASE=sim.url) as deployment:
        [result] = score(deployment, "search_qa", [group(*completions, reference={"target": ["Canberra"]})])
        assert (result["rewards"], sim.count()) == ([1, 1, 0], 2)
        assert '["Canberra"]' in sim.last()["messages"][0]["content"]


def test_the_judge_sees_only_what_the_rule_rejects(deploy):
    completions = [
        "4",
        scripted("Verdict: yes") + "Two pairs.",
        scripted("Verdict: no") + "Five.",
        "<think>hm",
    ]
    with judge_sim() as sim, deploy("embedded", {}, OPENAI_API_BASE=sim.url) as deployment:
        [result] = score(deployment, "rule_then_judge", [group(*completions, reference="4")])
        assert (result["rewards"], sim.count()) == ([1, 1, 0, 0], 2)


def test_qrewards_variables_are_enough(deploy):
    with judge_sim(key="key-one", latency=0.1) as one, judge_sim(key="key-two", latency=0.1) as two:
        variables = {"OPENAI_API_BASE": one.url, "OPENAI_API_KEY": "key-one", "JUDGE_MODEL": "mine"}
        variables |= {"JUDGE_EXTRA_URLS": f"{one.url}, {two.url}", "JUDGE_EXTRA_KEYS": "key-one, key-two"}
        with deploy("embedded", {}, JUDGE_MAX_CONCURRENT="3", **variables) as deployment:
            [result] = score(deployment, "qreward", [group(*(f"{n} quality=7" for n in range(40)))])
            printed = deployment.call("recipe", "qreward").stdout
            kept = [
                printed.encode(),
                *(path.read_bytes() for path in deployment.home.rglob("*") if path.is_file()),
            ]
        assert result["rewards"] == [0.7] * 40
        assert (two.count("peak_in_flight"), two.count("401"), two.last()["model"]) == (3, 0, "mine")
        assert "JUDGE_EXTRA_KEYS[1]" in printed and not any(
            b"key-one" in each or b"key-two" in each for each in kept
        )


@pytest.mark.parametrize("name", RECIPES)
def test_a_printed_recipe_is_the_same_configuration(name, monkeypatch, tmp_path):
    monkeypatch.delenv("OPENAI_API_BASE", raising=False)
    if name == "mixed":
        assert "chat" not in load_config("recipe:mixed").sections.rubrics
    else:
        with pytest.raises(ConfigError, match="set OPENAI_API_BASE"):
            load_config(f"recipe:{name}")
    monkeypatch.setenv("OPENAI_API_BASE", "http://127.0.0.1:1/v1")
    (tmp_path / "mine.yaml").write_text(recipe_text(name))
    config = load_config(tmp_path / "mine.yaml")
    assert config.sections == load_config(f"recipe:{name}").sections and traps(config) == []
