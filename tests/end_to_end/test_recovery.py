"""Lost work is sent again: real workers on Redis and PostgreSQL."""

import pytest
import redis

from tests.support.deployment import group, rubric
from tests.support.servers import eventually

FUNCTIONS = """
import pathlib, time

def number(completion):
    here = pathlib.Path(__file__).parent
    (here / "started").touch()
    while completion == "0" and not (here / "free").exists():
        time.sleep(0.02)
    return int(completion)
"""
CONFIG = {
    "functions": {"number": "functions.py:number"},
    "rubrics": {"default": rubric(n={"type": "function", "function": "number"})},
}


@pytest.fixture
def deployment(deploy):
    with deploy("production", CONFIG, FUNCTIONS) as deployment:
        yield deployment


def test_work_outlives_a_flushed_broker_and_a_killed_worker(deployment, caplog):
    assert "run `rewardline migrate`" in deployment.run("status").stderr
    assert deployment.run("migrate").returncode == 0
    batch = deployment.client().submit([group(*map(str, range(200)))])
    broker = redis.Redis.from_url(deployment.env["REWARDLINE_BROKER_URL"])
    assert broker.llen("rules") == 4  # one task for each 64 rollouts
    broker.flushdb()
    eventually(lambda: batch.poll() or "no worker answers on the queue rules" in caplog.text)

    doomed, _ = deployment.start_workers("rules", "aggregator")
    eventually((deployment.folder / "started").exists)
    doomed.kill()
    (deployment.folder / "free").touch()
    deployment.start_workers("rules")
    assert batch.wait()[0].rewards == list(range(200))
    assert deployment.sql("SELECT count(*) FROM component_scores") == [(200,)]


def test_work_that_keeps_outliving_its_leases_fails_alone(deployment):
    deployment.run("migrate")
    batch = deployment.client().submit([group("1", "2", "3", "4")])
    deployment.sql(
        "UPDATE work SET holder = 'dead', expiries = CASE id WHEN 2 THEN 4 WHEN 3 THEN 3 ELSE 1 END"
    )
    deployment.start_workers("rules", "aggregator")
    [result] = batch.wait()
    assert result.rewards == [1, None, 3, 4]
    assert result.components["n"].errors[1] == "crash: its worker died or froze 5 times while scoring it"
