"""`allocate` from the clients, the gateway and the command line."""

import asyncio
import json
import sys
from unittest import mock

import numpy as np
import pytest
from fastapi.testclient import TestClient

from ops.harness.deployment import group, rubric
from ops.harness.gateway import TOKEN, Gateway
from rewardline import Client, ConfigError, Group, InputError
from rewardline._pipeline.allocation import encoder, planning
from rewardline._pipeline.gateway.app import build_app
from tests.support.operated_store import OperatedStore

CONFIG = {"rubrics": {"default": rubric(correct={"type": "given"})}}
KINDS = {"easy": [1] * 8, "even": [0, 1] * 4, "hard": [0] * 8}
VECTORS = {f"{kind}-{n}": [10 * at, n / 10] for at, kind in enumerate(KINDS) for n in range(7)}
SEEN, UNSEEN = ([f"{kind}-{n}" for kind in KINDS] for n in (0, 6))
LIMITS = {"budget": 24, "lower": 4, "upper": 32}
FLAGS = ["--run", "exp", "--budget", 24, "--lower", 4, "--upper", 32]


def favours_the_middle(counts):
    easy, even, hard = counts
    return easy + even + hard == 24 and max(easy, hard) < 8 < even


@pytest.fixture(scope="module")
def deployment(deploy):
    with deploy("redis", CONFIG) as deployment:
        yield deployment


@pytest.fixture(scope="module")
def local(deployment):
    store = OperatedStore(f"sqlite:///{deployment.database.file}")
    client = deployment.client("exp")
    client.submit(
        group(*map(str, scores), prompt=f"{kind}-{n}?", prompt_id=f"{kind}-{n}", scores={"correct": scores})
        for kind, scores in KINDS.items()
        for n in range(6)
    )
    store.work()  # in this process, since workers take seconds to start
    store.database.close()
    return client


@pytest.fixture(scope="module")
def http(local):
    app = build_app(local._transport, TOKEN, 2**20)
    return TestClient(app, headers={"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"})


@pytest.fixture(params=["local", "through the gateway"])
def client(request, local, http, monkeypatch):
    if request.param == "local":
        return local

    def request_in_process(method, path, timeout, **options):  # a TestClient takes no timeout
        return http.request(method, path, **options)

    # Not `httpx.Client.request`: in older versions of Starlette, `http` is such a client itself.
    monkeypatch.setattr("httpx.Client", lambda **_: mock.Mock(request=request_in_process))
    return Client(url="http://testserver", token=TOKEN, run="exp")


def test_rollouts_go_to_the_prompt_that_is_sometimes_right(client):
    assert favours_the_middle(client.allocate(SEEN, 24, 4, 32))
    assert favours_the_middle(client.allocate(iter(SEEN), 24, 4, 32, "correct", objective="dr_grpo"))
    assert favours_the_middle(client.allocate(np.array(SEEN), 24, 4, 32))
    groups = [Group(prompt="?", completions=[], prompt_id=name) for name in SEEN]
    assert favours_the_middle(client.allocate(groups, 24, 4, 32))


def test_with_no_history_it_is_uniform(client):
    assert client.allocate(UNSEEN, 26, 4, 32) == [9, 9, 8]
    assert client.allocate([], 0, 4, 32) == []


def test_embeddings_serve_unseen_prompts(client):
    assert favours_the_middle(client.allocate(UNSEEN, **LIMITS, embeddings=VECTORS))
    both = [name for name in VECTORS if name not in UNSEEN] + UNSEEN
    *_, easy, even, hard = client.allocate(
        both, 8 * 21, 4, 32, embeddings=np.array([VECTORS[each] for each in both])
    )
    assert max(easy, hard) < 8 < even


def test_the_model_embeds_stored_prompts_and_only_if_one_is_unseen(client, monkeypatch):
    asked = []

    def embed(model, texts):
        asked.append(model)
        return np.array([VECTORS[text.removesuffix("?")] for text in texts])

    monkeypatch.setattr(planning, "embed", embed)
    assert favours_the_middle(client.allocate(SEEN, **LIMITS, predictor="gp")) and not asked
    assert favours_the_middle(client.allocate([f"{name}?" for name in UNSEEN], **LIMITS, predictor="gp"))
    assert asked == [encoder.DEFAULT_MODEL]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"prompts": "easy-0"}, "takes a list of prompts"),
        ({"prompts": ["a", "b", {"id": 1}]}, r"prompts\[2\]: needs `prompt` or `prompt_id`"),
        ({"prompts": ["a", "b", None]}, r"prompts\[2\]"),
        ({"budget": 11}, "budget: should be from 12 to 96"),
        ({"budget": 10**9, "upper": 10**9}, "upper: should be at most 10000"),
        ({"success": "corect"}, "no rubric has the component 'corect', only correct"),
        ({"warm_up": "absent"}, "has no run 'absent'"),
        ({"predictor": "vip"}, "predictor: should be counts or gp"),
        ({"predictor": "counts", "embeddings": VECTORS}, "only the predictor gp"),
        ({"prompts": [1, 2, 3], "predictor": "gp"}, "its `prompt` is needed"),
        ({"embeddings": [[1], [2]]}, "has 2 rows for 3 prompts"),
        ({"embeddings": {"easy-6": [1]}}, r"no vector for prompts\[1\]"),
        ({"embeddings": VECTORS | {"easy-6": [1]}}, "all of one length"),
    ],
)
def test_bad_arguments_are_named(client, changes, message):
    with pytest.raises(InputError, match=message):
        client.allocate(**{"prompts": UNSEEN} | LIMITS | changes)


def test_a_new_run_warms_up_from_another(deployment, local):
    async def allocations():
        async with deployment.async_client("next") as client:
            cold = await client.allocate(SEEN, **LIMITS)
            return cold, await client.allocate(SEEN, **LIMITS, warm_up="exp")

    assert asyncio.run(allocations()) == ([8, 8, 8], local.allocate(SEEN, **LIMITS))


def test_the_route(http, local):
    def post(**body):
        return http.post("/v1/allocate", json=LIMITS | body)

    answer = post(prompts=SEEN).json()
    assert answer["rollouts"] == local.allocate(SEEN, **LIMITS) and answer["seen"] == [True] * 3
    assert answer["success_rates"] == pytest.approx([1, 0.5, 0], abs=0.1)
    assert post(prompts=SEEN, run="next").json()["rollouts"] == [8, 8, 8]
    assert favours_the_middle(post(prompts=UNSEEN, embeddings=VECTORS).json()["rollouts"])
    assert post(prompts=SEEN, budget="many").json() == {
        "error": "budget: should be a finite number",
        "kind": "input",
    }
    assert post(prompts=UNSEEN, embeddings="a/model").status_code == 422


def write(deployment, name, rows):
    text = "".join(json.dumps(row) + "\r\n" for row in rows)
    (deployment.folder / name).write_text(text, encoding="utf-8-sig")
    return name


def test_the_command(deployment, local):
    file = write(deployment, "seen.jsonl", [{"id": n, "prompt_id": name} for n, name in enumerate(SEEN)])
    done = deployment.call("allocate", file, *FLAGS)
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [each["rollouts"] for each in lines] == local.allocate(SEEN, **LIMITS)
    assert lines[1] == {
        "id": 1,
        "prompt_id": "even-0",
        "rollouts": lines[1]["rollouts"],
        "success_rate": 0.5,
        "seen": True,
    }
    assert "3 of 3 prompts have a history" in done.stderr

    vectors = write(
        deployment, "vectors.jsonl", [{"prompt_id": key, "embedding": each} for key, each in VECTORS.items()]
    )
    done = deployment.call(
        "allocate", write(deployment, "new.jsonl", UNSEEN), *FLAGS, "--embeddings", vectors
    )
    assert favours_the_middle([json.loads(line)["rollouts"] for line in done.stdout.splitlines()])

    for arguments, message in [
        ([file, "--success", "corect"], "no rubric has the component 'corect'"),
        ([file, "--out", file], "would overwrite the input"),
        ([file, "--embeddings", file], "seen.jsonl:1: should be an object with `embedding`"),
        ([write(deployment, "bad.jsonl", ["a", {"question": "?"}])], "bad.jsonl:2: needs `prompt`"),
        ([write(deployment, "list.jsonl", [SEEN])], "give each prompt its own line"),
        ([write(deployment, "empty.jsonl", [])], "has no prompts"),
    ]:
        done = deployment.call("allocate", *arguments, *FLAGS)
        assert (done.returncode, done.stdout) == (2, "") and message in done.stderr


def test_before_there_is_a_store_the_command_is_uniform(deploy):
    with deploy("embedded", CONFIG) as fresh:
        done = fresh.call("allocate", write(fresh, "prompts.jsonl", SEEN), *FLAGS)
    assert [json.loads(line)["rollouts"] for line in done.stdout.splitlines()] == [8, 8, 8]
    assert "0 of 3 prompts have a history" in done.stderr


def test_without_the_gpu_extra_the_model_says_so(local, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ConfigError, match="`gpu` extra"):
        local.allocate(UNSEEN, **LIMITS, embeddings="a/model")


@pytest.mark.thorough
def test_the_real_model_tells_topics_apart_through_a_real_gateway(deploy):
    topics = {
        "What is {} plus 3?": KINDS["easy"],
        "Prove that every finite group of order {} is solvable.": KINDS["even"],
        "Write a sonnet of {} lines about the sea.": KINDS["hard"],
    }
    unseen = [topic.format(99) for topic in topics]
    with deploy("embedded", CONFIG) as deployment:
        gateway = Gateway(deployment)
        with gateway.client("topics") as client:
            client.submit(
                group(*"abcdefgh", prompt=topic.format(n), scores={"correct": scores})
                for topic, scores in topics.items()
                for n in range(10, 16)
            ).wait()
            counts = client.allocate(unseen, **LIMITS, predictor="gp")
        body = LIMITS | {"run": "topics", "prompts": unseen, "predictor": "gp"}
        assert gateway.http.post("/v1/allocate", json=body).json()["rollouts"] == counts
    assert favours_the_middle(counts)
    unpadded = encoder._Encoder(encoder.DEFAULT_MODEL).embed(unseen[:1])
    assert encoder.embed(encoder.DEFAULT_MODEL, unseen[:1]) == pytest.approx(unpadded, abs=1e-5)
