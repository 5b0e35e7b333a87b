"""Real vLLM in each of its three uses. Opt-in, since it is a large install and slow to start:

REWARDLINE_TEST_VLLM_PYTHON=/path/to/venv/bin/python pytest -n0 tests/end_to_end/test_real_vllm.py
"""

import json
import os
import re

import httpx
import pytest

from ops.harness.deployment import group, rubric
from ops.harness.hub_models import SMOLLM2, require_hub_model, smollm2_reward_model

PYTHON = os.environ.get("REWARDLINE_TEST_VLLM_PYTHON")
pytestmark = [
    pytest.mark.skipif(not PYTHON, reason="REWARDLINE_TEST_VLLM_PYTHON names no interpreter with vLLM"),
    pytest.mark.timeout(1800),
]

MAX_LENGTH = 256
# For a quick start on a small machine: nothing is compiled, and the warm-up and the cache are small.
ARGS = ["--enforce-eager", "--max-num-batched-tokens=256", "--max-num-seqs=8"]
CPU_VARIABLES = {
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "OMP_NUM_THREADS": "1",
}
STARTED = {"engine": "vllm", "python": PYTHON, "args": ARGS, "dtype": "float32", "max_length": MAX_LENGTH}

PROMPT = (
    "Ann has 3 boxes with 12 pencils in each, and gives 5 pencils to Bob. " * 8 + "How many has she left?"
)
COMPLETIONS = ["She has 31 left.", "36", "I would rather not say.", "pencil " * 400]
LIKED = {"default": rubric(liked={"type": "reward_model", "model": "rm"})}


@pytest.fixture(scope="module")
def reward_model(tmp_path_factory):
    return str(smollm2_reward_model(tmp_path_factory.mktemp("model")))


@pytest.fixture(scope="module")
def torch_scores(reward_model):
    from rewardline._gpu_workers.torch_engine.engine import TorchEngine

    engine = TorchEngine(reward_model, device="cpu", max_length=MAX_LENGTH)
    chats = [[{"role": "user", "content": PROMPT}, {"role": "assistant", "content": c}] for c in COMPLETIONS]
    inputs = [engine.encode(chat) for chat in chats]
    assert inputs[-1].cut and len(inputs[-1].ids) == MAX_LENGTH
    return [logit for [logit] in engine.score(inputs)]


def liked(client, completions=COMPLETIONS):
    [result] = client.submit([group(*completions, prompt=PROMPT)]).wait()
    assert not any(result.components["liked"].errors), result.components["liked"].errors
    return result.components["liked"].scores


def vllm_processes(deployment):
    return [
        each for each in deployment.processes() if re.search("VLLM::|--runner", str(each.info["cmdline"]))
    ]


def test_a_reward_model_scores_as_under_torch(deploy, reward_model, torch_scores):
    config = {"models": {"rm": {"path": reward_model, **STARTED}}, "rubrics": LIKED}
    with deploy("embedded", config, **CPU_VARIABLES) as deployment:
        assert liked(deployment.client()) == pytest.approx(torch_scores, abs=1e-3)
        details = deployment.sql("SELECT detail FROM component_scores ORDER BY position")
        assert vllm_processes(deployment)
    assert [json.loads(detail)["cut_tokens"] > 0 for (detail,) in details] == [False, False, False, True]


def test_a_generative_model_is_a_judge(deploy):
    params = {"temperature": 0, "max_tokens": 8, "structured_outputs": {"regex": "Score: [0-9]"}}
    prompt = "Question: {{ prompt }}\nAnswer: {{ completion }}\nRate the answer from 0 to 9."
    quality = {"type": "judge", "endpoints": ["critic"], "prompt": prompt, "scale": [0, 9], "params": params}
    config = {
        "models": {"critic": {"path": require_hub_model(SMOLLM2), "task": "generate", **STARTED}},
        "rubrics": {"default": rubric(quality=quality)},
    }
    with deploy("embedded", config, **CPU_VARIABLES) as deployment:
        [result] = deployment.client().submit([group("4", "Paris")]).wait()
        assert result.status == "done", result.components["quality"].errors
        judged = deployment.sql("SELECT score, detail, tokens FROM component_scores")
    assert len(judged) == 2
    assert all(detail == f"Score: {score * 9:.0f}" and tokens > 20 for score, detail, tokens in judged)


def test_a_reward_model_that_is_served_elsewhere(deploy, reward_model, torch_scores, monkeypatch):
    from rewardline._gpu_workers.vllm_engine.server import VllmServer

    for name, value in CPU_VARIABLES.items():
        monkeypatch.setenv(name, value)
    options = {"python": PYTHON, "args": ARGS, "dtype": "float32", "max_length": MAX_LENGTH}
    server = VllmServer(reward_model, task="score", served_name="theirs", **options)
    try:
        server.start()
        model = {"path": reward_model, "engine": "vllm", "endpoints": ["served"], "max_length": MAX_LENGTH}
        config = {
            "endpoints": {"served": {"url": server.url, "model": "theirs"}},
            "models": {"rm": model},
            "rubrics": LIKED,
        }
        with deploy("embedded", config) as deployment:
            client = deployment.client()
            scores = liked(client, COMPLETIONS[:1]) + liked(client, COMPLETIONS[1:])
        metrics = httpx.get(server.url.removesuffix("/v1") + "/metrics", trust_env=False).text
    finally:
        server.stop()
    assert scores == pytest.approx(torch_scores, abs=1e-3)
    assert float(re.search(r"^vllm:prefix_cache_hits_total\S* (\S+)", metrics, re.MULTILINE)[1]) > 0


def test_a_colocated_model_scores_while_the_gpu_is_lent(deploy, reward_model, torch_scores):
    config = {"models": {"rm": {"path": reward_model, "colocated": True, **STARTED}}, "rubrics": LIKED}
    with deploy("embedded", config, **CPU_VARIABLES) as deployment:
        client = deployment.client()
        assert not vllm_processes(deployment)
        with client.lend_gpu():
            assert liked(client) == pytest.approx(torch_scores, abs=1e-3)
            servers = vllm_processes(deployment)
        # The CPU build has no sleep mode, so there the server is stopped.
        sleeps = any("--enable-sleep-mode" in each.info["cmdline"] for each in servers)
        assert servers and bool(vllm_processes(deployment)) == sleeps
