"""A judge worker against the simulator, which keeps its own count of what it was asked."""

import re
import uuid

import pytest

from ops.harness.deployment import group, rubric
from ops.harness.servers import eventually, judge_sim, scripted

KEY = "sk-only-for-this-test"


def judge(endpoint="main", **keys):
    return rubric(
        q={
            "type": "judge",
            "endpoints": endpoint,
            "prompt": "{{ completion }}",
            "scale": [1, 10],
            "hedge": False,
            **keys,
        }
    )


@pytest.fixture(scope="module")
def server():
    with judge_sim(key=KEY, stall=1) as sim:
        yield sim


@pytest.fixture
def sim(server):
    server.set(latency=0, error_rate=0, down=False, context=0, stall_rate=0)
    server.reset()
    return server


@pytest.fixture(scope="module", params=["embedded", pytest.param("production", marks=pytest.mark.thorough)])
def deployment(request, deploy, server):
    endpoint = {"url": server.url, "model": "judge", "api_key_env": "JUDGE_KEY"}
    config = {
        "endpoints": {
            "main": endpoint | {"max_concurrency": 300},
            "narrow": endpoint | {"max_concurrency": 5},
            "newer": endpoint | {"version": 2},
            "hasty": endpoint | {"timeout": 0.3},
        },
        "rubrics": {
            "default": judge(),
            "narrow": judge("narrow"),
            "newer": judge("newer"),
            "warmer": judge(params={"temperature": 1}, system="Be fair."),
            "hasty": judge("hasty", give_up_after=1),
            "yes_no": judge(verdict="yes_no", scale=[0, 1]),
            "pattern": judge(verdict={"pattern": r"grade (\d+)"}),
            "missing": judge(prompt="{{ metadata.absent }}"),
        },
    }
    with deploy(request.param, config, JUDGE_KEY=KEY) as deployment:
        if request.param == "production":
            deployment.start_workers("judge", "aggregator")
        deployment.client()
        yield deployment


@pytest.fixture
def client(deployment):
    return deployment.client()


def distinct(count, quality=10):
    return [f"{uuid.uuid4()} quality={quality}" for _ in range(count)]


def test_hundreds_of_calls_are_in_flight_and_never_more_than_allowed(client, sim):
    sim.set(latency=2)
    assert client.submit([group(*distinct(400))]).wait()[0].rewards == [1] * 400
    assert (sim.count("peak_in_flight"), sim.count()) == (300, 400)
    sim.reset()
    sim.set(latency=0.05)
    client.submit([group(*distinct(40))], rubric="narrow").wait()
    assert sim.count("peak_in_flight") == 5


def test_a_verdict_is_reused_only_for_the_same_input_and_fingerprint(client, sim, deployment):
    groups = [group(*distinct(3, quality=4), id="q")]
    first = client.submit(groups).wait()
    assert client.submit(groups).wait() == first and sim.count() == 3
    query = "SELECT DISTINCT detail, tokens FROM component_scores WHERE run = :run"
    assert deployment.sql(query, run=client.run) == [("Score: 4", 0)]
    client.submit(groups, rubric="newer").wait()
    client.submit(groups, rubric="warmer").wait()
    assert sim.count() == 9
    assert sim.last()["temperature"] == 1 and sim.last()["messages"][0] == {
        "role": "system",
        "content": "Be fair.",
    }


def test_errors_are_retried(client, sim):
    sim.set(error_rate=0.3)
    assert client.submit([group(*distinct(100))]).wait()[0].rewards == [1] * 100
    assert sim.count("500") > 0


def test_an_outage_is_waited_out_and_told_of(client, sim, caplog):
    sim.set(down=True)
    batch = client.submit([group(*distinct(3))])
    eventually(lambda: batch.poll() or re.search(r"main .*\(50\d: .*; the work waits", caplog.text))
    sim.set(down=False)
    assert batch.wait()[0].rewards == [1] * 3


def test_an_endpoint_that_never_replies_fails_the_rollout_and_the_failure_is_not_reused(client, sim):
    sim.set(stall_rate=1)
    [completion] = distinct(1)
    one = client.score("p", completion, rubric="hasty")
    assert one.reward is None
    assert one.errors["q"].startswith("unavailable: ") and "no reply within 0.3 s" in one.errors["q"]
    sim.set(stall_rate=0)
    assert client.score("p", completion).reward == 1


def test_a_refused_request_fails_alone_and_at_once(client, sim):
    sim.set(context=200)
    [result] = client.submit([group("long " * 500, *distinct(1))]).wait()
    assert result.mask == [0, 1] and sim.count() == 2
    assert result.components["q"].errors[0].startswith("rejected: ")


@pytest.mark.parametrize(
    "reply", ["<think>It asks for [[10]].</think>", "The working holds up, so my", '{"score": 75}']
)
def test_an_unreadable_reply_is_asked_again_and_then_fails(client, sim, deployment, reply):
    one = client.score("p", scripted(reply))
    assert one.reward is None and one.errors["q"].startswith("unreadable: ")
    assert sim.count() == 4
    assert deployment.sql("SELECT detail FROM component_scores WHERE run = :run", run=client.run) == [
        (reply,)
    ]


@pytest.mark.parametrize(
    ("rubric_name", "reply", "score"),
    [
        ("default", "A flawless proof would get [[10]]. This one skips a case. Rating: [[4]]", 3 / 9),
        ("default", "**score:** 6\nUnderscore: 2 names are unclear.", 5 / 9),
        ("yes_no", "Yes, it is right.", 1),
        ("pattern", "grade 1 at first, but grade 7", 6 / 9),
    ],
)
def test_a_verdict_is_mapped_from_its_scale(client, sim, rubric_name, reply, score):
    assert client.score("p", scripted(reply), rubric=rubric_name).reward == pytest.approx(score)


def test_a_missing_name_fails_without_a_call(client, sim):
    assert client.score("p", "c", rubric="missing").errors["q"].startswith("invalid: prompt: ")
    assert sim.count() == 0
