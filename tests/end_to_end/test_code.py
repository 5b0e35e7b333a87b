import json

import yaml

from ops.harness.deployment import rubric
from rewardline._pipeline.config.lint import traps
from rewardline._pipeline.config.loading import load_config
from rewardline._pipeline.embedded.services import queues_of
from tests.support.shared import CHECKOUT

EXAMPLE = CHECKOUT / "ops/examples/code"
MATH, CODE = ({"rubrics": {"default": rubric(correct={"type": kind})}} for kind in ("math", "code"))


def test_the_example_is_checked_scored_and_explained(deploy):
    config = yaml.safe_load((EXAMPLE / "rewards.yaml").read_text())
    config["functions"] = {"are_factors": "functions.py:are_factors"}
    groups = [json.loads(line) for line in (EXAMPLE / "groups.jsonl").read_text().splitlines()]
    with deploy("embedded", config, (EXAMPLE / "checkers.py").read_text()) as deployment:
        checked = deployment.call("check", "--config", "rewards.yaml")
        assert checked.returncode == 0 and "and seccomp" in checked.stdout, checked
        scored = deployment.score(groups, in_process=True)
        assert [each["rewards"] for each in scored.results] == [[1, 0, 0, 0], [1, 0], [1, 0]]
        assert "expected: 2.5" in deployment.call("show", "median").stdout


def test_only_a_file_with_code_starts_a_code_worker_even_in_a_stack_that_has_none(deploy):
    assert "code" in queues_of(load_config(CODE)) and "code" not in queues_of(load_config(MATH))
    assert "sandbox" not in load_config(CODE).snapshot()["sections"]
    with deploy("embedded", {"rubrics": {"default": rubric(n={"type": "given"})}}) as deployment:
        deployment.client()
        assert not (deployment.home / "logs" / "code.log").exists()
        deployment.client(config=CODE)
        assert "is ready" in (deployment.home / "logs" / "code.log").read_text()


def test_check_says_what_cannot_be_protected():
    [trap] = traps(load_config({"rubrics": {"default": rubric(tests={"type": "code", "language": "cpp"})}}))
    assert "C++ asserts share the program's process" in trap
