"""The parts of verl's adapter that need no verl. tests/trainers/test_verl.py has the rest."""

import asyncio
import os
from unittest import mock

import numpy as np
import pytest
import yaml

from ops.harness.deployment import rubric
from rewardline import ConfigError, GroupResult, InputError
from rewardline._pipeline.config.loading import load_config
from rewardline._pipeline.config.recipes import recipe_text
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.trainers import Masked
from rewardline._pipeline.trainers.verl import settings
from rewardline._pipeline.trainers.verl.results import advantages_of, with_position
from rewardline._pipeline.trainers.verl.rows import prompt_of, split_of
from rewardline.trainers.verl import compute_score
from tests.support.shared import CHECKOUT

FIRST = {"type": "function", "function": "first"}
CONFIG = {
    "functions": {"first": "functions.py:first"},
    "rubrics": {
        "default": rubric(x=FIRST, score=FIRST | {"when": "x > 5"}),
        "gdpo": rubric("gdpo", x=FIRST),
        "brief": rubric(x={"type": "length", "limit": 9, "buffer": 2, "unit": "tokens"}),
    },
}


@pytest.fixture(scope="module")
def deployment(deploy):
    functions = "def first(completion):\n    return float(completion)"
    with deploy("embedded", CONFIG, functions, REWARDLINE_RULE_PROCESSES="1") as deployment:
        deployment.client()
        yield deployment
        while settings.shared_adapter.built:
            settings.shared_adapter.built.popitem()[1].close()


def score(deployment, text, info=None, **options):
    with mock.patch.dict(os.environ, deployment.env, REWARDLINE_CONFIG=str(deployment.config)):
        return asyncio.run(compute_score("math", text, "4", info, run="plain", **options))


def test_compute_score(deployment):
    assert score(deployment, "3", {"question": "2+2?", "split": "test"}) == {
        "score": 3,
        "x": 3,
        "score_raw": None,
    }
    assert deployment.sql("SELECT split, prompt, reference FROM rollout_rewards WHERE completion = '3'") == [
        ("test", "2+2?", "4")
    ]
    with pytest.raises(Masked, match="x: crash"):
        score(deployment, "junk")


def test_compute_score_refuses_what_it_cannot_honour(deployment):
    with pytest.raises(ConfigError, match="would become GRPO"):
        score(deployment, "3", rubric="gdpo")
    with pytest.raises(ConfigError, match="counts tokens"):
        score(deployment, "3", rubric="brief")
    with pytest.raises(InputError, match="no rubric is for `data_source` 'math'"):
        score(deployment, "3", rubric={"code": "default"}, rubric_field="data_source")


def test_collect_takes_each_group_from_its_last_step(deployment):
    client = deployment.client("steps")
    for name, step, text in [("a", 1, "1"), ("b", 1, "2"), ("b", 4, "3"), ("c", 9, "4")]:
        client.score("?", text, group=name, size=2, position=0, step=step)
    found = client.collect(["b", "a"], step=None).wait()
    assert [(each.id, each.step, each.rewards) for each in found] == [
        ("b", 4, [3, None]),
        ("a", 1, [1, None]),
    ]
    with pytest.raises(InputError, match="has no group 'd'"):
        client.collect(["a", "d"], step=None)


@pytest.mark.parametrize("reward", [0.0, 1.0, -1.0, 0.3, 1.9999999, 2.0, 1e-7, -1234.56])
def test_equal_rewards_keep_their_own_advantages(reward):
    places = list(range(64))
    group = GroupResult(
        id="g",
        step=0,
        status="done",
        rewards=[reward] * 64,
        advantages=places,
        mask=[],
        components={},
        errors=[],
    )
    handed = np.array([with_position(reward, at) for at in places], dtype=np.float32)
    assert advantages_of(group, handed[::-1].tolist()) == places[::-1]
    assert handed == pytest.approx(reward, rel=1e-5, abs=1e-5)


def test_rows():
    parts = [{"type": "image", "image": object()}, {"type": "text", "text": "Whose?"}]
    [message] = prompt_of(
        Rubric(components={"x": {"type": "math"}}), np.array([{"role": "user", "content": parts}])
    )
    assert message["content"] == [{"type": "image"}, parts[1]]
    assert [split_of({"extra_info": {"split": name}}) for name in ("train_sft", "dev")] == ["train", "dev"]
    assert split_of({"rewardline_split": "train", "extra_info": {"split": "test"}}) == "train"


def test_colocated_fapo_is_the_recipe(monkeypatch):
    monkeypatch.setenv("OPENAI_API_BASE", "http://127.0.0.1:1/v1")
    file = CHECKOUT / "ops" / "examples" / "verl_fapo" / "colocated.yaml"
    recipe = yaml.safe_load(recipe_text("fapo").replace("[main]", "[genrm]"))
    assert yaml.safe_load(file.read_text())["rubrics"] == recipe["rubrics"]
    assert load_config(file).sections.models["genrm"].colocated
