"""NeMo Gym's own agent and servers, with the shipped resources server and a real gateway."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from pytest import approx

from ops.harness.deployment import group, rubric
from ops.harness.gateway import Gateway
from ops.harness.servers import eventually, free_port
from tests.support.shared import CHECKOUT, shared_lines

pytestmark = pytest.mark.trainers

VARIABLE = "REWARDLINE_TEST_NEMO_GYM_PYTHON"
BOXED = {"type": "format", "pattern": "boxed", "weight": 0.5}
CONFIG = {"rubrics": {"default": rubric("gdpo", correct={"type": "math", "timeout": 120}, boxed=BOXED)}}


@pytest.fixture(scope="module")
def python():
    python = os.environ.get(VARIABLE, sys.executable)
    if subprocess.run([python, "-c", "import nemo_gym"], capture_output=True).returncode:
        pytest.skip(f"nemo_gym is not importable; let {VARIABLE} name a Python 3.13 that has it")
    return python


def gyms_config(gateway):
    config = yaml.safe_load((CHECKOUT / "ops/examples/nemo_gym/rewardline.yaml").read_text())
    config["rewardline"]["resources_servers"]["rewardline"]["gateway"] = gateway.url
    config["policy_model"] = {"responses_api_models": {"scripted": {"entrypoint": "app.py"}}}
    for kinds in config.values():
        for servers in kinds.values():
            for server in servers.values():
                server.update(host="127.0.0.1", port=free_port())
    return yaml.safe_dump(config)


def test_gyms_resources_servers_as_http_components(python, deploy):
    port = free_port()
    gym = {"type": "http", "protocol": "nemo_gym"}
    parts = dict.fromkeys(["correctness", "schema_valid", "format"], 1)
    config = {
        "endpoints": {name: {"url": f"http://127.0.0.1:{port}/{name}/verify"} for name in ("mcqa", "tools")},
        "rubrics": {
            "mcqa": rubric(correct=gym | {"endpoints": "mcqa"}),
            "tools": rubric(gym=gym | {"endpoints": "tools", "outputs": parts}),
        },
    }
    options = [{"A": "3"}, {"B": "4"}]
    replies = [
        r"\boxed{B}",
        r"\boxed{A}",
        r"<think>\boxed{B}</think>No idea.",
        r"<think>\boxed{A}</think>\boxed{B}",
    ]
    choices = group(*replies, reference="B", options=options, rubric="mcqa")
    schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    tools = [{"type": "function", "function": {"name": "get_weather", "parameters": schema}}]

    def calling(city):
        call = {
            "id": "c",
            "type": "function",
            "function": {"name": "get_weather", "arguments": {"city": city}},
        }
        return [{"role": "assistant", "content": None, "tool_calls": [call]}]

    expected = {"expected_call": {"name": "get_weather", "arguments": {"city": "Oslo"}}}
    calls = group(calling("Oslo"), calling("Rome"), reference=expected, tools=tools, rubric="tools")
    calls["prompt"] = [
        {"role": "system", "content": "Use tools."},
        *calling("Bern"),
        {"role": "tool", "tool_call_id": "c", "content": "Rain."},
        {"role": "user", "content": [{"type": "text", "text": "And in Oslo?"}]},
    ]

    def listens():
        assert server.poll() is None
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    with deploy("embedded", config) as deployment:
        server = deployment.spawn(
            [python, "-P", str(Path(__file__).with_name("nemo_gym_servers.py")), str(port)]
        )
        eventually(listens)
        chosen, called, refused = deployment.score(
            [choices, calls, choices | {"options": ["3", "4"]}]
        ).results
        checked = deployment.run("check", "--config", "rewards.yaml")
    assert (chosen["rewards"], called["rewards"]) == ([1, 0, 0, 1], [3, 2])
    assert called["components"]["gym.correctness"]["scores"] == [1, 0]
    assert refused["components"]["correct"]["errors"][0].startswith(
        "rejected: mcqa refuses this request (422"
    )
    assert checked.returncode == 0, checked.stderr


def test_gyms_agent_gets_rewards_components_masks_and_metrics(python, deploy, tmp_path):
    published = shared_lines("data/dumps/nemo_gym_math_with_judge.jsonl")
    rows = [
        {key: row[key] for key in ("responses_create_params", "response", "expected_answer")}
        for row in published
    ]
    rows.append(rows[0] | {"expected_answer": None})  # `math` fails without a reference
    rows = [row | {"_ng_task_index": n // 2, "_ng_rollout_index": n % 2} for n, row in enumerate(rows)]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    with deploy("embedded", CONFIG) as deployment:
        gateway = Gateway(deployment)
        variables = {"NEMO_GYM_CONFIG_DICT": gyms_config(gateway), "PYTHONPATH": str(CHECKOUT)}
        command = [
            python,
            "-P",
            "-Wignore::UserWarning",
            Path(__file__).with_name("nemo_gym_driver.py"),
            "rows.json",
            "found.json",
        ]
        subprocess.run(command, cwd=tmp_path, env=deployment.env | variables, check=True)
        found = json.loads((tmp_path / "found.json").read_text())
        ours = gateway.http.post(
            "/nemo-gym/aggregate_metrics", json={"verify_responses": found["verified"]}
        ).json()

    *scored, masked = found["verified"]
    for row, right in zip(scored, [each["library_reward"] for each in published], strict=True):
        assert (row["reward"], row["correct"], row["boxed"], row["mask_sample"]) == (
            right + 0.5,
            right,
            1,
            False,
        )
        assert row["reward_components"] == {"correct": right, "boxed": 0.5}
    assert (masked["mask_sample"], masked["failure_kind"]) == (True, "rewardline:invalid")
    headline = found["metrics"]["key_metrics"]
    assert (headline["mean/correct"], headline["coverage/masked_rollouts"]) == (approx(0.6), 1)
    assert headline["mean/rewardline/correct/failure_rate"] == approx(1 / 6)

    # Our route by itself gives Gym's figures under Gym's names.
    own = found["own_metrics"]
    names = ("reward", "correct", "boxed", "output_tokens")
    keys = [f"{kind}/{name}" for kind in ("mean", "max", "min", "median", "std") for name in names]
    pairs = zip(*([each["agent_metrics"], *each["group_level_metrics"]] for each in (ours, own)), strict=True)
    for mine, theirs in pairs:
        assert [mine[key] for key in keys] == approx([theirs[key] for key in keys])
    coverage = {key: value for key, value in own["key_metrics"].items() if key.startswith("coverage/")}
    assert coverage.items() <= ours["key_metrics"].items()
