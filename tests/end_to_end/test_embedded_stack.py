"""The stack that clients start for themselves: shared, self-healing, and gone when they are."""

import json
import os
import signal
import subprocess
import sys

import pytest

from ops.harness.deployment import group, rubric
from ops.harness.servers import eventually
from rewardline import ConfigError

FUNCTIONS = """
import os, pathlib

def number(completion):
    if completion == "stuck" and not os.path.exists(pathlib.Path(__file__).with_name("free")):
        pathlib.Path(__file__).with_name("stuck").touch()
        9 ** 9 ** 9 ** 9
    return len(completion)
"""
CONFIG = {
    "functions": {"number": "functions.py:number"},
    "rubrics": {"default": rubric(n={"type": "function", "function": "number"})},
}
TRAINER = """
from rewardline import Client
with Client("rewards.yaml") as client:
    batch = client.submit([{"prompt": "p", "completions": ["stuck", "a"]}])
    print(batch.id, flush=True)
    batch.wait()
"""


@pytest.fixture
def deployment(deploy):
    with deploy("embedded", CONFIG, FUNCTIONS) as deployment:
        yield deployment


def running(deployment, module):
    return [process for process in deployment.processes() if module in process.info["cmdline"]]


def test_importing_the_clients_loads_nothing_heavy():
    code = "import sys; from rewardline import Client, AsyncClient; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "rewardline._pipeline" in loaded
    assert not loaded & {"torch", "sympy", "transformers", "rewardline._workers", "rewardline._gpu_workers"}


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_the_last_client_and_its_work_resumes(deployment, ending):
    trainer = deployment.spawn([sys.executable, "-c", TRAINER], stdout=subprocess.PIPE, text=True)
    batch_id = trainer.stdout.readline().strip()
    eventually((deployment.folder / "stuck").exists)
    guard = {process.pid for process in deployment.processes() if process.ppid() == os.getpid()}
    trainer.send_signal(ending)
    eventually(lambda: {process.pid for process in deployment.processes()} <= guard)

    (deployment.folder / "free").touch()
    assert deployment.client().batch(batch_id).wait()[0].rewards == [5, 1]


def test_clients_of_one_home_share_a_stack_that_has_no_owner(deployment):
    first = deployment.client()
    [supervisor] = running(deployment, "rewardline._pipeline.embedded.supervisor")
    assert deployment.score([group("abc")]).results[0]["rewards"] == [3]
    second = deployment.client()
    first.close()
    assert second.score("p", "ab").reward == 2
    assert running(deployment, "rewardline._pipeline.embedded.supervisor") == [supervisor]

    other = {"rubrics": {"default": rubric(n={"type": "given"})}}
    plan = deployment.home / "stack" / "plan.json"
    plan.write_text(json.dumps(json.loads(plan.read_text()) | {"host": "elsewhere"}))
    with pytest.raises(ConfigError, match="on the host elsewhere"):
        deployment.client()

    second.close()
    assert eventually(lambda: not deployment.processes())
    assert deployment.client(config=other).score("p", "c", scores={"n": 4}).reward == 4


def test_a_killed_worker_or_supervisor_comes_back_with_the_code_that_it_had(deployment):
    client = deployment.client()
    (deployment.folder / "functions.py").write_text("def number(): return -1")
    [aggregator], [rules] = running(deployment, "aggregator"), running(deployment, "rules")
    aggregator.kill(), rules.kill()
    assert client.submit([group("ab")]).wait()[0].rewards == [2]
    before = running(deployment, "rewardline._workers")
    running(deployment, "rewardline._pipeline.embedded.supervisor")[0].kill()
    eventually(lambda: not set(before) & set(deployment.processes()))
    assert client.submit([group("abc")]).wait()[0].rewards == [3]


def test_leftover_work_waits_for_its_own_function(deployment, caplog):
    with deployment.client() as first:
        batch_id = first.submit([group("stuck")]).id
    (deployment.folder / "free").touch()
    (deployment.folder / "other.py").write_text("def number(): return -7")
    with deployment.client(
        config=CONFIG | {"functions": {"number": f"{deployment.folder}/other.py:number"}}
    ) as other:
        assert other.score("p", "c").reward == -7
        eventually(lambda: other.batch(batch_id).poll() or "with another functions.number" in caplog.text)
    assert deployment.client().batch(batch_id).wait()[0].rewards == [5]
