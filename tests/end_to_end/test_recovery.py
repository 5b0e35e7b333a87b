"""Lost work is sent again: real workers on Redis and PostgreSQL."""

import sys

import pytest
import redis

from ops.harness.deployment import group, rubric
from ops.harness.servers import eventually

FUNCTIONS = """
import os, psutil, time

def number(completion):
    if completion == "fatal":
        psutil.Process(os.getpgrp()).parent().kill()  # the worker started our process group
        time.sleep(60)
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


def test_work_outlives_a_flushed_broker(deployment, caplog):
    assert "run `rewardline migrate`" in deployment.call("status").stderr
    assert deployment.call("migrate").returncode == 0
    batch = deployment.client().submit([group(*map(str, range(800)))])
    broker = redis.Redis.from_url(deployment.env["REWARDLINE_BROKER_URL"])
    assert broker.llen("rules") == 4  # one task for each 256 rollouts
    broker.flushdb()
    eventually(lambda: batch.poll() or "no worker answers on the queue rules" in caplog.text)

    deployment.start_workers("rules", "aggregator")
    assert batch.wait()[0].rewards == list(range(800))
    assert deployment.sql("SELECT count(*) FROM component_scores") == [(800,)]


def test_a_rollout_that_kills_its_worker_every_time_fails_alone(deployment):
    deployment.call("migrate")
    batch = deployment.client().submit([group(*map(str, range(1, 20)), "fatal", "20")])
    deployment.start_workers("aggregator")
    worker, deaths = deployment.spawn_worker("rules"), 0
    while eventually(lambda: worker.poll() or batch.poll()) == -9:  # noqa: B023
        deployment.sql("UPDATE work SET due_at = 0")  # in place of waiting out the leases
        worker, deaths = deployment.spawn_worker("rules"), deaths + 1
    results = batch.wait()
    assert results[0].rewards == [*range(1, 20), None, 20]
    assert (
        results[0].components["n"].errors[19]
        == "crash: its worker died or froze 3 times while scoring nothing else"
    )
    assert deaths == 7


def test_a_running_worker_stops_when_the_schema_passes_it(deployment):
    [worker] = deployment.start_workers("aggregator")
    deployment.sql("UPDATE rewardline_version SET version_num = '9999'")
    assert worker.wait() == 2
    assert "is at schema 9999, newer than our" in (deployment.folder / "workers.log").read_text()


def test_a_worker_whose_thread_dies_exits_with_an_error(deployment):
    deployment.call("migrate")
    program = (
        "import runpy, workers.recorder as r; r.Recorder._run = lambda _: 1 / 0;"
        "runpy.run_module('rewardline._workers', run_name='__main__')"
    )
    worker = deployment.spawn([sys.executable, "-c", program, "rules", "--config=rewards.yaml"])
    assert worker.wait() == 1
