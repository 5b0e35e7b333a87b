"""Colocated, generative and remote models, with a stand-in for vLLM's server."""

import asyncio
import json
import subprocess
import sys
import uuid

import pytest

from ops.harness.deployment import group, rubric
from ops.harness.scripted_endpoint import scripted_endpoint
from ops.harness.servers import eventually
from rewardline import ConfigError, RewardlineError
from tests.support.fake_vllm import FakeVllm
from tests.support.models import tiny_reward_model

TRAINER = """
import time
from rewardline import Client
with Client("rewards.yaml").lend_gpu("local"):
    print(flush=True)
    time.sleep(600)
"""


@pytest.fixture(scope="module")
def server():
    with scripted_endpoint() as server:
        yield server


@pytest.fixture(scope="module")
def vllm(tmp_path_factory):
    return FakeVllm(tmp_path_factory.mktemp("vllm"))


@pytest.fixture(scope="module")
def two_labels(tmp_path_factory):
    return str(tiny_reward_model(tmp_path_factory.mktemp("model"), labels=["helpful", "safe"]))


@pytest.fixture(scope="module")
def deployment(deploy, server, vllm, two_labels, tmp_path_factory):
    path = str(tiny_reward_model(tmp_path_factory.mktemp("model")))
    judge = {"type": "judge", "endpoints": "critic", "prompt": "{{ completion }}", "scale": [0, 10]}
    config = {
        "endpoints": {"served": {"url": server.url, "model": "rm"}},
        "models": {
            "local": {"path": two_labels, "max_length": 128, "colocated": True},
            "critic": {
                "path": path,
                "engine": "vllm",
                "task": "generate",
                "python": vllm.python,
                "colocated": True,
            },
            "remote": {"path": path, "engine": "sglang", "endpoints": "served", "max_length": 200},
        },
        "rubrics": {
            "local": rubric(
                s={"type": "reward_model", "model": "local", "outputs": {"helpful": 1, "safe": 2}}
            ),
            "remote": rubric(s={"type": "reward_model", "model": "remote"}),
            "critic": rubric(s=judge | {"give_up_after": 1}),
        },
    }
    with deploy("embedded", config) as deployment:
        deployment.client()
        yield deployment


def state(deployment, model):
    [(found,)] = deployment.sql("SELECT state FROM model_servers WHERE model = :model", model=model)
    return found


def fresh(count=4):
    return [group(*(str(uuid.uuid4()) for _ in range(count)))]


def test_a_colocated_model_scores_only_while_the_gpu_is_lent(deployment, caplog):
    client = deployment.client()
    batch = client.submit(fresh(), rubric="local")
    eventually(lambda: batch.poll() or "local is colocated, so its work waits" in caplog.text)
    assert batch.poll() is None and state(deployment, "local") == "free"
    with client.lend_gpu("local") as loan:
        assert (state(deployment, "local"), state(deployment, "critic")) == ("awake", "free")
        assert len(set(batch.wait()[0].rewards)) == 4
    assert state(deployment, "local") == "free"
    assert loan.wake_seconds > 0 and loan.free_seconds > 0
    with (
        pytest.raises(ConfigError, match="needs remote to have `colocated: true`"),
        client.lend_gpu("remote"),
    ):
        pass


def test_a_reward_model_gives_raw_logits_and_records_a_cut(deployment, two_labels):
    from rewardline._gpu_workers.torch_engine.engine import TorchEngine

    client = deployment.client()
    odd_role = group("4", prompt=[{"role": "narrator", "content": "q"}])
    with client.lend_gpu("local"):
        groups = [group("<think>hm</think>4", "long " * 100, id="q"), odd_role]
        scored, refused = client.submit(groups, rubric="local").wait()
    details = deployment.sql(
        "SELECT detail FROM component_scores WHERE group_id = 'q' AND component = 's.safe' ORDER BY position"
    )
    engine = TorchEngine(two_labels)
    turns = [{"role": "user", "content": "What is 2 + 2?"}, {"role": "assistant", "content": "4"}]
    [[helpful, safe]] = engine.score([engine.encode(turns)])
    assert scored.rewards[0] == pytest.approx(helpful + 2 * safe, abs=1e-4)
    assert [json.loads(detail)["cut_tokens"] > 0 for (detail,) in details] == [False, True]
    assert refused.components["s.safe"].errors[0].startswith("invalid: ")


def test_a_dead_trainers_loan_expires(deployment):
    trainer = deployment.spawn([sys.executable, "-c", TRAINER], stdout=subprocess.PIPE)
    trainer.stdout.readline()
    trainer.kill()
    trainer.wait()
    assert state(deployment, "local") == "awake"
    deployment.sql("UPDATE gpu_loans SET expires_at = expires_at - 10")
    assert eventually(lambda: state(deployment, "local") == "free")


def test_a_model_that_cannot_wake_says_why(deployment, vllm):
    vllm.set(fails_with="torch.OutOfMemoryError: CUDA out of memory")
    with (
        pytest.raises(RewardlineError, match=r"critic could not take the GPU: .*out of memory"),
        deployment.client().lend_gpu(),
    ):
        pass
    assert [state(deployment, model) for model in ("local", "critic")] == ["free", "free"]


def test_a_generative_model_is_a_judges_endpoint_over_several_loans(deployment, vllm):
    vllm.set()
    starts = len(vllm.starts)

    async def step(client):
        batch = await client.submit(fresh(), rubric="critic")
        with pytest.raises(TimeoutError):
            await batch.wait(timeout=1.5)  # past `give_up_after`, which must not run while nothing serves
        async with client.lend_gpu():
            return (await batch.wait())[0].rewards

    async def train():
        async with deployment.async_client() as client:
            return [await step(client), await step(client)]

    assert asyncio.run(train()) == [[0.7] * 4] * 2
    assert (len(vllm.starts) - starts, len(vllm.events("/sleep")), len(vllm.events("/wake_up"))) == (1, 2, 1)


def test_a_model_served_elsewhere_is_retried_like_a_judge_and_bought_once(deployment, server):
    def answer(call):
        [ids] = call.body["input_ids"]
        return (
            (429, {}, {"retry-after-ms": "10"})
            if len(server.calls) == 1
            else (200, [{"embedding": [len(ids)]}], {})
        )

    server.answer = answer
    groups = [group("a", "abc", "long " * 100)]
    first, again = (deployment.client().submit(groups, rubric="remote").wait()[0].rewards for _ in range(2))
    assert first == again == [first[0], first[0] + 2, 200]
    assert [call.path for call in server.calls] == ["/classify"] * 4
