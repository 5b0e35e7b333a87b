"""A real gateway with real workers: its own routes, its clients, and the trainers' routes."""

import asyncio
import json
import multiprocessing
import pickle
import re
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import httpx
import pytest
from pytest import approx

from ops.harness.deployment import group, rubric
from ops.harness.gateway import TOKEN, Gateway
from ops.harness.servers import eventually
from rewardline import AsyncClient, Client, ConfigError, InputError, RewardlineError
from rewardline._pipeline.trainers import RewardsDown, TrainerAdapter, TrainerCapabilities
from tests.support.shared import shared_lines

FUNCTIONS = """
import asyncio, os

async def number(completion, metadata):
    while "hold" in metadata and not os.path.exists(metadata["hold"]):
        await asyncio.sleep(0.02)
    return float(completion)

def calls_a_tool(messages, metadata):
    names = [call["function"]["name"] for turn in messages for call in turn.get("tool_calls", [])]
    return float(names == [metadata["tools"][0]["name"]])
"""
NUMBER = {"type": "function", "function": "number", "timeout": 60}
CONFIG = {
    "functions": {name: f"functions.py:{name}" for name in ("number", "calls_a_tool")},
    "max_backlog": 2000,
    "rubrics": {
        "default": rubric(n=NUMBER),
        "unmasked": rubric(n=NUMBER | {"on_failure": -1, "weight": 2}),
        "gdpo": rubric("gdpo", n=NUMBER | {"on_failure": 0}, other={"type": "given", "on_failure": 0}),
        "neutral": rubric(n=NUMBER | {"on_failure": "neutral"}),
        "math": rubric(correct={"type": "math", "on_failure": 0}),
        "tools": rubric(
            "gdpo",
            tool={"type": "function", "function": "calls_a_tool"},
            format={"type": "format", "pattern": "sunny", "weight": 0.5},
        ),
    },
}


@pytest.fixture(scope="module", params=["embedded", pytest.param("production", marks=pytest.mark.thorough)])
def gateway(request, deploy):
    with deploy(request.param, CONFIG, FUNCTIONS) as deployment:
        if request.param == "production":
            deployment.start_workers("rules", "aggregator")
        arguments = "--run", "served", "--max-request-mib", "1"
        yield Gateway(deployment, *arguments, REWARDLINE_LOG_FORMAT="json", REWARDLINE_LOG_LEVEL="debug")


@pytest.fixture
def run():
    return uuid.uuid4().hex


@pytest.fixture
def client(gateway, run):
    with gateway.client(run) as client:
        yield client


@pytest.fixture
def hold(tmp_path):
    """A rollout with the metadata `hold.metadata` is not scored until `hold.release()`."""
    hold = mock.Mock(metadata={"hold": str(tmp_path / "released")}, release=(tmp_path / "released").touch)
    yield hold
    hold.release()


def stored(gateway, run):
    query = "SELECT count(*) FROM rollouts JOIN groups ON groups.id = group_id WHERE run = :run"
    return gateway.deployment.sql(query, run=run)[0][0]


def refusal(response):
    return response.status_code, response.json()["error"]


def gym_row(text, **columns):
    message = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    return {"responses_create_params": {"input": "p"}, "response": {"output": [message]}, **columns}


def test_a_batch_over_plain_http(gateway):
    body = {"step": 2, "groups": [group("1", "3", id="q")]}
    # As `curl -d @file` sends a file saved with a byte-order mark.
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    sent = gateway.http.post("/v1/batches", content=json.dumps(body).encode("utf-8-sig"), headers=headers)
    state = gateway.http.get(f"/v1/batches/{sent.json()['id']}?wait=50").json()
    assert (state["status"], state["run"]) == ("final", "served")
    assert [(each["id"], each["step"], each["advantages"]) for each in state["results"]] == [
        ("q", 2, [-1, 1])
    ]
    one = gateway.http.post("/v1/score", content=r'{"prompt": "\ud800\u0000", "completion": "4"}').json()
    assert one == {"reward": 4, "scores": {"n": 4}, "errors": {"n": None}, "error": None, "advantage": None}


def test_every_route_but_the_public_ones_needs_the_token(gateway):
    with httpx.Client(base_url=gateway.url) as stranger:
        paths = stranger.get("/openapi.json").json()["paths"]
        assert {"/v1/batches", "/v1/score", "/nemo-gym/verify", "/openrlhf", "/slime"} <= paths.keys()
        page = stranger.get("/docs").text
        assert "openapi.json" in page and stranger.get("/health").is_success
        files = re.findall(r'(?:src|href)="(.*?)"', page)
        assert len(files) == 3 and all(re.match(r"/\w", file) for file in files)
        assert all(stranger.get(file).is_success for file in files)
        for path in paths.keys() - {"/health"}:
            for method in paths[path]:
                for headers in ({}, {"Authorization": f"Bearer {TOKEN}x"}, {"Authorization": TOKEN}):
                    assert stranger.request(method, f"{path}?token=é", headers=headers).status_code == 401
        assert stranger.get(f"/v1/info?token={TOKEN}").status_code == 401
        sample = {"prompt": "p", "response": "2"}
        assert stranger.post(f"/slime?token={TOKEN}&rubric=unmasked", json=sample).json() == 4
        assert (
            stranger.post("/slime/", params={"rubric": "unmasked", "token": TOKEN}, json=sample).json() == 4
        )
        assert stranger.post(f"/slime?token={TOKEN}&rubric=nope", json=sample).status_code == 422
    lines = [json.loads(line)["message"] for line in gateway.log().splitlines()]
    assert any("slime answered 422" in line and "no 'nope'" in line for line in lines)
    assert "for=the-gateway" not in gateway.log()


@pytest.mark.parametrize("token", ["", " ", "two words"])
def test_it_does_not_start_without_a_token(gateway, token):
    with mock.patch.dict(gateway.deployment.env, REWARDLINE_TOKEN=token):
        done = gateway.deployment.call("serve", "--config", "rewards.yaml", "--port", "0")
    assert done.returncode == 2 and "REWARDLINE_TOKEN" in done.stderr


def test_a_request_past_the_limit_is_refused_whole_or_in_chunks(gateway, client, run):
    body = json.dumps({"run": run, "prompt": "p" * 2**20, "completion": "1"}).encode()
    for content in (body, iter([body[: 2**19], body[2**19 :]])):
        status, error = refusal(gateway.http.post("/v1/score", content=content))
        assert status == 413 and "--max-request-mib" in error
    with pytest.raises(InputError, match="takes 1,048,576"):
        client.submit([group("1" * 2**20)])
    assert stored(gateway, run) == 0

    async def many():
        calls = (
            AsyncClient._on(client._transport).score("p" * size, "1") for size in [2**20] + [400_000] * 5
        )
        return await asyncio.gather(*calls, return_exceptions=True)

    too_long, *others = asyncio.run(many())
    assert isinstance(too_long, InputError) and [one.reward for one in others] == [1] * 5


@pytest.mark.parametrize(
    ("path", "body", "status", "error"),
    [
        ("/v1/batches", '{"groups": [', 400, "not valid JSON: Expecting value at character 13"),
        ("/v1/batches", b"\xff\xfe\xfd", 400, "JSON in UTF-8"),
        pytest.param("/v1/batches", "[" * 100_000, 400, "nested at most", id="deep"),
        ("/v1/batches", "", 422, "the body: is required"),
        ("/v1/batches", [], 422, "the body: should be a mapping"),
        ("/v1/batches", {"groups": [{"prompt": "p"}]}, 422, "groups[0]: completions: is required"),
        ("/v1/batches", {"groups": [group("1")], "step": -1}, 422, "step: should be greater"),
        ("/v1/batches", {"groups": [], "run": ""}, 422, "run: should not be empty"),
        ("/v1/batches/nope/close", {}, 404, "no batch 'nope'"),
        ("/v1/score", {"prompt": "p", "completion": "1", "refrence": 1}, 422, "refrence: unknown key"),
        ("/v1/score", {"prompt": "p", "completion": "1", "group": "g"}, 422, "`group` needs `size`"),
        ("/v1/nope", {}, 404, "see /docs"),
        ("/slime?rubrik=math", {"prompt": "p", "response": "1"}, 422, "?rubrik: unknown key"),
        ("/slime", {"prompt": "p", "response": "1"}, 422, "could mask a rollout when `n` fails"),
        ("/slime?rubric=gdpo", {"prompt": "p", "response": "1"}, 422, "would become GRPO"),
        ("/slime?rubric=math&output=advantage", {"prompt": "p", "response": "1"}, 422, "siblings"),
        ("/openrlhf", {"query": ["p1"], "prompts": ["p"]}, 422, "OpenRLHF has no mask"),
        ("/openrlhf?rubric=math", {"query": ["p1"], "prompts": []}, 422, "the same length"),
        ("/openrlhf?rubric=math", {"query": ["1"], "prompts": ["p"]}, 422, "does not begin with its prompt"),
        ("/nemo-gym/verify", {"responses_create_params": {"input": "p"}}, 422, "response: is required"),
        ("/nemo-gym/verify?rubric=neutral", gym_row("1"), 422, "without `?size=`"),
        ("/nemo-gym/verify?size=2", gym_row("1"), 422, "needs each row's `_ng_task_index`"),
        ("/nemo-gym/verify?reference_field=gold", gym_row("1"), 422, "a row has no `gold`"),
        ("/nemo-gym/aggregate_metrics", {"verify_responses": [{"_ng_task_index": []}]}, 422, "whole number"),
    ],
)
def test_bad_input_is_told_its_cause(gateway, path, body, status, error):
    content = body if isinstance(body, str | bytes) else json.dumps(body)
    found = refusal(gateway.http.post(path, content=content))
    assert found[0] == status and error in found[1]


def test_a_client_gets_what_a_local_one_gets(gateway, client, hold):
    given = [group("1", "oops", "4", id="slow", **hold.metadata), group("1", "3", id="quick")]
    batch = client.submit(given, step=1)
    completed = batch.as_completed()
    assert (next(completed).id, batch.poll(), client.submit(given, step=1).id) == ("quick", None, batch.id)
    with pytest.raises(TimeoutError, match="the work goes on"):
        batch.wait(timeout=0.01)
    hold.release()
    assert [result.id for result in completed] == ["slow"]
    local = gateway.deployment.client(client.run)
    assert client.batch(batch.id).wait() == local.batch(batch.id).wait()
    assert batch.metrics() == local.batch(batch.id).metrics()
    assert batch.metrics()["rewardline/n/failure_rate"] == 0.2
    assert client.collect(["quick"], step=1).wait()[0].advantages == [-1, 1]
    one = {"rubric": "gdpo", "scores": {"other": float("nan")}, "length": 0, "reference": {"a": 1}}
    assert client.score("p", "2", **one) == local.score("p", "2", **one)
    assert client.submit([]).wait() == []


def test_a_client_raises_what_a_local_one_raises(gateway, client):
    local = gateway.deployment.client(client.run)
    client.score("p", "1", group="g", size=2)
    for mistake in [
        lambda each: each.submit([group("1"), group("1", lengths=[1, 2])]),
        lambda each: each.score("p", "1", rubric="neutral"),
        lambda each: each.score("p", "1", group="g", size=3),
        lambda each: each.collect(["absent"]),
        lambda each: each.batch("nope"),
    ]:
        with pytest.raises(InputError) as near:
            mistake(local)
        with pytest.raises(InputError) as far:
            mistake(client)
        assert str(far.value) == str(near.value)
    with pytest.raises(ConfigError, match="colocated: true"), client.lend_gpu():
        pass


def test_a_client_says_what_is_wrong_with_its_address_or_token(gateway):
    with pytest.raises(ConfigError, match="not the gateway's REWARDLINE_TOKEN"):
        Client(url=gateway.url, token="wrong")
    with pytest.raises(ConfigError, match="REWARDLINE_TOKEN is not set"):
        Client(url=gateway.url)
    for url in (f"127.0.0.1:{gateway.port}", f"{gateway.url}?token=secret"):
        with pytest.raises(ConfigError, match=r"^url: should be like http://HOST:PORT"):
            Client(url=url, token=TOKEN)
    with socket.socket() as deaf, pytest.raises(RewardlineError, match=r"gateway http://127.*refused"):
        deaf.bind(("127.0.0.1", 0))
        Client(url=f"http://127.0.0.1:{deaf.getsockname()[1]}", token=TOKEN)


def test_a_full_backlog_holds_a_submission_and_closing_masks(gateway, client, hold):
    full = client.submit([group(*["1"] * 2000, **hold.metadata)])
    with pytest.raises(TimeoutError, match=r"no room for the batch after 0.05 s"):
        client.submit([group("2")], timeout=0.05)
    assert (
        gateway.http.post("/v1/batches?wait=0", json={"run": client.run, "groups": [group("2")]}).status_code
        == 429
    )
    full.close()
    assert not any(full.wait()[0].mask)
    hold.release()
    assert client.submit([group("2")]).wait()[0].rewards == [2]


def exit_with_reward(client):
    raise SystemExit(int(client.score("p", "7").reward))


def test_a_client_works_after_fork_and_pickling(client):
    child = multiprocessing.get_context("fork").Process(target=exit_with_reward, args=[client])
    child.start()
    child.join()
    assert child.exitcode == 7
    with pickle.loads(pickle.dumps(client)) as copy:
        assert (copy.run, copy.score("p", "2").reward) == (client.run, 2)


def test_a_thousand_calls_share_few_requests(gateway, run):
    async def train():
        async with AsyncClient(url=gateway.url, token=TOKEN, run=run) as client:
            where = {"size": 4, "wait_for_group": True}
            return await asyncio.gather(
                *(client.score("p", str(n), group=n // 4, **where) for n in range(1000))
            )

    with mock.patch.object(httpx.Client, "send", autospec=True, side_effect=httpx.Client.send) as send:
        ones = asyncio.run(train())
    assert [(one.reward, one.advantage) for one in ones] == [(n, n % 4 - 1.5) for n in range(1000)]
    assert sum(call.args[1].url.path == "/v1/rollouts" for call in send.call_args_list) <= 100


def test_a_client_whose_answers_are_lost_stores_nothing_twice(gateway, client):
    real, answered = httpx.Client.send, set()

    def lose_the_first_answer(http, request, **options):
        response = real(http, request, **options)
        if request.url.path not in answered:
            answered.add(request.url.path)
            eventually(
                lambda: (
                    not gateway.deployment.sql(
                        "SELECT 1 FROM batches WHERE finished_at IS NULL AND run = :run", run=client.run
                    )
                )
            )
            raise httpx.ReadError("connection reset")
        return response

    with mock.patch.object(httpx.Client, "send", lose_the_first_answer):
        assert client.score("p", "1", group="g", size=3).reward == 1
        assert client.submit([group("2")]).wait()[0].rewards == [2]
    assert stored(gateway, client.run) == 2


def test_a_blind_retry_joins_its_first_attempt_but_a_twin_does_not(gateway, run, hold):
    path, sample = f"/slime?rubric=unmasked&run={run}", {"prompt": "p", "response": "2", **hold.metadata}
    for _ in range(2):
        with pytest.raises(httpx.ReadTimeout):
            gateway.http.post(path, json=sample, timeout=0.2)
    hold.release()
    assert (gateway.http.post(path, json=sample).json(), stored(gateway, run)) == (4, 1)
    assert (gateway.http.post(path, json=sample).json(), stored(gateway, run)) == (4, 2)


def test_a_handover_scores_summarises_and_guards_through_the_gateway(gateway, run, monkeypatch, caplog):
    monkeypatch.setenv("REWARDLINE_REFERENCE_FIELD", "gold.text")
    monkeypatch.setenv("REWARDLINE_URL", gateway.url)
    monkeypatch.setenv("REWARDLINE_TOKEN", TOKEN)
    trainer = TrainerCapabilities("T", holds="batch", masks=True)
    with pytest.raises(ConfigError, match="would become GRPO"):
        TrainerAdapter(trainer, rubric="gdpo")
    adapter = TrainerAdapter(trainer, run=run, output="advantage")
    [ones] = adapter.score_groups([group("1", "oops", "3")], step=0)
    assert [adapter.value(one) for one in ones] == [-1, None, 1]
    assert adapter.summary()["rewardline/n/failure_rate"] == approx(1 / 3)
    for step, split in [(1, "train"), (2, "train"), (3, "validation")]:
        adapter.score_groups([group("oops")], step=step, split=split)
    with pytest.raises(RewardsDown):
        adapter.score_groups([group("oops")], step=3)
    assert caplog.text.count("`n` has failed on a rollout") == 1
    assert adapter.fields({"label": 1, "gold": {"text": 2}}, "label")["reference"] == 2
    adapter.close()


def test_openrlhf_gets_its_reward_and_the_same_log_keys_for_every_rubric(gateway, run):
    path = (
        f"/openrlhf?run={run}&rubric_field=label.set&rubric=a:math&rubric=b:unmasked&reference_field=label.is"
    )

    def send(*responses, source):
        body = {
            "query": [f"<s>Sum: {each}<|im_end|>" for each in responses],
            "prompts": ["<s>Sum: "] * len(responses),
        }
        return gateway.http.post(path, json=body | {"labels": [{"set": source, "is": 4}] * len(responses)})

    right, failed = send("4", source="a").json(), send("oops", source="b").json()
    assert (right["rewards"], right["scores"], failed["rewards"]) == (1, 1, -2)
    assert right["extra_logs"].keys() == failed["extra_logs"].keys()
    assert (
        right["extra_logs"]["rewardline/correct/score"]
        == failed["extra_logs"]["rewardline/n/failure_rate"]
        == 1
    )
    assert send("4", "5", source="a").json()["rewards"] == [1, 0]
    assert refusal(send("4", source="c")) == (
        422,
        "rubric_field: no rubric is for `label.set` 'c', only for a, b",
    )


def test_a_route_stops_answering_while_everything_fails(gateway, run):
    def send(response, split="train"):
        path = f"/slime?rubric=unmasked&run={run}&rollouts_in_a_step=1&split={split}"
        return gateway.http.post(path, json={"prompt": "p", "response": response})

    assert [send("oops").json(), send("oops").json(), send("oops", "validation").json()] == [-2] * 3
    status, error = refusal(send("oops"))
    assert status == 503 and "every rollout has failed 3 times running" in error
    assert send("1").json() == 2


def test_nemo_gyms_own_rollouts_get_their_published_rewards(gateway):
    first, _, *others = shared_lines("data/dumps/nemo_gym_math_with_judge.jsonl")  # the second takes seconds
    for row in (first, *others):
        answer = gateway.http.post("/nemo-gym/verify?rubric=math", json=row | {"reward": None}).json()
        assert answer["reward"] == answer["correct"] == row["library_reward"]
        assert answer["response"] == row["response"]
    for row in shared_lines("data/dumps/nemo_gym_example_tool_call_multireward.jsonl"):
        answer = gateway.http.post("/nemo-gym/verify?rubric=tools", json=row).json()
        assert (answer["reward"], answer["reward_components"]) == (1.5, {"tool": 1, "format": 0.5})
        assert (answer["tool"], answer["format"], answer["mask_sample"]) == (1, 1, False)


def test_a_prompt_that_returns_to_nemo_gym_is_a_new_group_even_with_the_same_text(gateway, run):
    def verify(position, text):
        row = gym_row(text, _ng_task_index=0, _ng_rollout_index=position, extra={"seed": position})
        before = stored(gateway, run)
        answer = threads.submit(
            gateway.http.post, f"/nemo-gym/verify?run={run}&size=2&output=advantage", json=row
        )
        eventually(lambda: answer.done() or stored(gateway, run) > before)
        return answer

    with ThreadPoolExecutor(2) as threads:
        for second, expected in [("1", [1, -1]), ("3", [0, 0]), ("5", [-1, 1])]:
            assert [
                each.result().json()["reward"] for each in (verify(0, "3"), verify(1, second))
            ] == expected


def test_nemo_gym_reads_a_given_score_from_its_column(gateway):
    assert (
        gateway.http.post("/nemo-gym/verify?rubric=gdpo", json=gym_row("2", other=0.5)).json()["reward"]
        == 2.5
    )


def test_a_rubric_in_the_query_is_not_passed_over(gateway):
    answer = gateway.http.post("/v1/score?rubric=math", json={"prompt": "p", "completion": "1"})
    assert refusal(answer) == (422, "?rubric: this route takes its arguments in the body")


def test_nemo_gym_gets_advantages_masks_and_metrics(gateway, run):
    def verify(position, text):
        row = gym_row(text, _ng_task_index=5, _ng_rollout_index=position)
        return gateway.http.post(f"/nemo-gym/verify?run={run}&size=3&output=advantage", json=row).json()

    with ThreadPoolExecutor(3) as threads:
        rows = list(threads.map(verify, range(3), ["1", "oops", "5"]))
    assert [(row["reward"], row["mask_sample"]) for row in rows] == [(-2, False), (0, True), (2, False)]
    assert rows[1]["failure_reason"].startswith("n: crash: ") and "n" not in rows[1]
    metrics = gateway.http.post("/nemo-gym/aggregate_metrics", json={"verify_responses": rows}).json()
    assert metrics["key_metrics"]["mean/n"] == 3
    assert metrics["key_metrics"]["mean/rewardline/n/failure_rate"] == approx(1 / 3)
    assert [(each["_ng_task_index"], each["max/n"]) for each in metrics["group_level_metrics"]] == [(5, 5)]


@pytest.mark.thorough
def test_a_waiting_client_outlasts_a_restart_of_the_gateway(gateway, client, hold):
    gateway.deployment.client()  # keeps the embedded stack up
    with ThreadPoolExecutor() as threads:
        one = threads.submit(client.score, "p", "1", metadata=hold.metadata)
        eventually(lambda: stored(gateway, client.run))
        gateway.process.terminate()
        assert gateway.process.wait() == 0
        hold.release()
        gateway.start()
        assert (one.result().reward, stored(gateway, client.run)) == (1, 1)
