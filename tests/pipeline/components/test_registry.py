"""A package adds a component type through an entry point."""

import json

import pytest

from ops.harness.deployment import group, rubric

PACKAGE = """
from typing import Literal
from rewardline.components import Rule

class Shouts(Rule):
    type: Literal["shouts"]
    mark: str = "!"

    def score(self, completion, metadata):
        return {"score": completion.count(self.mark) / metadata["most"], "mark": self.mark}
"""
ENTRY_POINTS = """
[rewardline.components]
shouts = shouting:Shouts
misnamed = shouting:Shouts
broken = absent_module:Thing
"""


@pytest.fixture
def deploy_with(deploy, tmp_path):
    (tmp_path / "shouting.py").write_text(PACKAGE)
    (info := tmp_path / "shouting-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: shouting\nVersion: 1\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    return lambda **keys: deploy(
        "embedded", {"rubrics": {"default": rubric(a=keys)}}, PYTHONPATH=str(tmp_path)
    )


def test_an_installed_type_scores_with_its_own_keys(deploy_with):
    with deploy_with(type="shouts", mark="?") as deployment:
        done = deployment.score([group("a?", "b??!", most=2), group("c", most=0)])
        [(detail,)] = deployment.sql("SELECT DISTINCT detail FROM component_scores WHERE score > 0")
    scored, failed = done.results
    assert scored["rewards"] == [0.5, 1] and json.loads(detail) == {"mark": "?"}
    assert failed["components"]["a"]["errors"] == [
        "crash: ZeroDivisionError: division by zero (shouting.py:10)"
    ]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"type": "shouts", "marc": "?"}, "components.a.marc: unknown key; did you mean `mark"),
        ({"type": "misnamed"}, 'with `type: Literal["misnamed"]`'),
        ({"type": "broken"}, "importing absent_module:Thing raised ModuleNotFoundError"),
        ({"type": "other"}, "'reward_model', 'shouts'"),
    ],
)
def test_a_mistake_is_named(deploy_with, keys, message):
    with deploy_with(**keys) as deployment:
        done = deployment.run("check", "--config", "rewards.yaml")
    assert done.returncode == 2 and message in done.stderr
