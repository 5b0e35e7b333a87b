"""Runs share workers, and a submitter waits for them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from ops.harness.deployment import group, rubric
from ops.harness.scripted_endpoint import chat, scripted_endpoint
from ops.harness.servers import eventually
from rewardline import RewardlineError
from rewardline._pipeline.client import submitter

JUDGE = {"type": "judge", "endpoints": ["judge"], "prompt": "{{ completion }}", "hedge": False}
SLOTS, MAX_BACKLOG = 4, 1000


class Judge:
    """Holds every call until it is opened."""

    def __init__(self, endpoint):
        self.open, self._endpoint = threading.Event(), endpoint
        endpoint.answer = lambda call: self.open.wait() and chat("Score: 1")

    @property
    def asked(self):
        return [call.text.split()[0] for call in self._endpoint.calls]

    def close(self):
        self.open.clear()
        self._endpoint.calls.clear()


@pytest.fixture(scope="module")
def running(deploy):
    with scripted_endpoint() as endpoint:
        limits = {"max_concurrency": 64, "max_concurrency_per_worker": SLOTS}
        config = {
            "endpoints": {"judge": {"url": endpoint.url, "model": "scripted", **limits}},
            "rubrics": {"default": rubric(quality=JUDGE), "other": rubric(style=JUDGE)},
            "max_backlog": MAX_BACKLOG,
        }
        with deploy("production", config) as deployment:
            deployment.start_workers("judge", "aggregator")
            yield deployment, Judge(endpoint)


@pytest.fixture
def deployment(running):
    return running[0]


@pytest.fixture
def judge(running):
    running[1].close()
    yield running[1]
    running[1].open.set()


def groups(name, rollouts):
    return [group(*(f"{name} {first + n}" for n in range(10))) for first in range(0, rollouts, 10)]


def test_a_large_evaluation_does_not_starve_a_training_step(deployment, judge):
    evaluation = deployment.client("evaluation").submit(groups("evaluation", 600))
    eventually(lambda: len(judge.asked) == SLOTS)
    training = deployment.client("training").submit(groups("training", 20), step=500)
    judge.open.set()
    training.wait(), evaluation.wait()
    assert "training" not in judge.asked[200:]


def test_older_steps_go_first_across_rubrics(deployment, judge):
    client = deployment.client()
    batches = [client.submit(groups("early", 100), step=1)]
    eventually(lambda: judge.asked)
    batches += [client.submit(groups("late", 20), step=3, rubric="other")]
    batches += [client.submit(groups("middle", 100), step=2)]
    judge.open.set()
    assert all(batch.wait() for batch in batches)
    assert "late" not in judge.asked[: 200 - SLOTS]


def test_a_worker_that_joins_brings_its_own_slots_and_leaves_without_loss(deployment, judge):
    batch = deployment.client().submit(groups("joined", 200))
    eventually(lambda: len(judge.asked) >= SLOTS)
    [second] = deployment.start_workers("judge")
    eventually(lambda: len(judge.asked) >= 2 * SLOTS)
    assert len(judge.asked) == 2 * SLOTS
    second.terminate()
    judge.open.set()
    assert second.wait() == 0
    assert {result.status for result in batch.wait()} == {"done"}
    assert len(judge.asked) == 200


def test_submit_waits_at_the_backlog_and_the_same_call_goes_on(deployment, judge, monkeypatch):
    monkeypatch.setattr(submitter, "ROLLOUTS_IN_A_PART", 500)
    client, many = deployment.client("full"), [group(*["same"] * 100)] * 15
    with pytest.raises(TimeoutError, match="no room"):
        client.submit(many, timeout=2)
    stored = "SELECT count(*) FROM rollout_rewards WHERE run = 'full'"
    assert deployment.sql(stored) == [(MAX_BACKLOG,)]
    other_run = deployment.client().submit(groups("unhindered", 10), timeout=30)
    judge.open.set()
    assert len(client.submit(many).wait()) == 15
    assert deployment.sql(stored) == [(1500,)]
    assert other_run.wait()


def test_a_half_stored_batch_ends_when_it_is_closed_or_its_submitter_is_gone(deployment, judge, monkeypatch):
    monkeypatch.setattr(submitter, "ROLLOUTS_IN_A_PART", MAX_BACKLOG)
    many, filling = [group(*["half"] * 100)] * 15, "SELECT id FROM batches WHERE filling_at IS NOT NULL"
    client = deployment.client()
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(client.submit, many)
        [(batch_id,)] = eventually(lambda: deployment.sql(filling))
        client.batch(batch_id).close()
        with pytest.raises(RewardlineError, match="cancelled before all of it"):
            waiting.result()
    assert [result.status for result in client.batch(batch_id).wait()] == ["failed"] * 10

    with pytest.raises(TimeoutError):
        client.submit(many, step=1, timeout=1)
    [(batch_id,)] = deployment.sql(filling)
    deployment.sql("UPDATE batches SET filling_at = filling_at - 3601")
    judge.open.set()
    assert [result.status for result in client.batch(batch_id).wait()] == ["done"] * 10


def test_single_rollouts_wait_at_the_backlog_too(deployment, judge):
    config = yaml.safe_load(deployment.config.read_text()) | {"max_backlog": 3}
    client = deployment.client("singles", config)
    with ThreadPoolExecutor(10) as threads:
        scored = [threads.submit(client.score, "p", f"single {n}") for n in range(10)]
        eventually(lambda: len(judge.asked) >= 3)
        with pytest.raises(TimeoutError, match="the rollout is not stored"):
            client.score("p", "one more", timeout=0.5)
        stored = deployment.sql("SELECT count(*) FROM rollout_rewards WHERE run = 'singles'")
        judge.open.set()
        assert [each.result().reward for each in scored] == [1] * 10
    assert stored == [(3,)]


def test_a_worker_that_lacks_a_backup_endpoint_uses_the_one_it_has(deployment, judge):
    config = yaml.safe_load(deployment.config.read_text())
    config["endpoints"]["backup"] = config["endpoints"]["judge"]
    config["rubrics"]["default"]["components"]["quality"]["endpoints"].append("backup")
    judge.open.set()
    assert deployment.client("newer", config).score("p", "with a backup", timeout=60).reward == 1
