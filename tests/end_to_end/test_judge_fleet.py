"""Several judge workers on Redis and PostgreSQL behave as one client."""

import signal
import uuid
from contextlib import ExitStack

import pytest
import redis

from ops.harness.deployment import group, rubric
from ops.harness.scripted_endpoint import scripted_endpoint
from ops.harness.servers import eventually, judge_sim
from rewardline._pipeline.store.db.tables import metadata

KEY = "sk-must-never-be-stored"
CALM = {"latency": 0, "rps": 0, "tpm": 0, "down": False, "no_credit": False, "stall_rate": 0, "key": KEY}


def judge(*endpoints, **keys):
    return rubric(
        q={
            "type": "judge",
            "endpoints": list(endpoints),
            "prompt": "{{ completion }}",
            "hedge": False,
            **keys,
        }
    )


@pytest.fixture(scope="module")
def servers():
    with ExitStack() as stack:
        yield [stack.enter_context(server) for server in (judge_sim(), judge_sim(), scripted_endpoint())]


@pytest.fixture(scope="module")
def deployment(deploy, servers):
    first, second, echo = (
        {"url": each.url, "model": "judge", "api_key_env": "JUDGE_KEY"} for each in servers
    )
    endpoints = {
        "narrow": first | {"max_concurrency": 6},
        "paced": first | {"requests_per_second": 40},
        "metered": first | {"tokens_per_minute": 300_000},
        "unstated": first,
        "alone": first,
        "heavy": first | {"weight": 3},
        "light": second,
        "echo": echo,
    }
    rubrics = {name: judge(name) for name in endpoints}
    rubrics |= {"both": judge("heavy", "light"), "uncached": judge("alone", cache=False)}
    rubrics["hedged"] = judge("alone", hedge=True)
    with deploy("production", {"endpoints": endpoints, "rubrics": rubrics}, JUDGE_KEY=KEY) as deployment:
        deployment.start_workers("judge", "judge", "judge", "aggregator")
        yield deployment


@pytest.fixture
def sim(servers):
    for each in servers[:2]:
        each.set(**CALM)
        each.reset()
    return servers[0]


def distinct(count, padding=0):
    return [group(f"{uuid.uuid4()}{' ' * padding} quality=1") for _ in range(count)]


def all_scored(deployment, groups, rubric_name):
    return all(each.rewards == [1] for each in deployment.client().submit(groups, rubric=rubric_name).wait())


def test_calls_in_flight_are_limited_across_workers(deployment, sim):
    sim.set(latency=0.1)
    batch = deployment.client().submit(distinct(200), rubric="narrow")
    holders = "SELECT count(DISTINCT holder) FROM work"
    eventually(lambda: deployment.sql(holders)[0][0] > 1)
    assert len(batch.wait()) == 200
    assert (sim.count("peak_in_flight"), sim.count()) == (6, 200)


@pytest.mark.parametrize(
    ("name", "limit", "padding", "most_refused"),
    [
        ("paced", {"rps": 44}, 0, 0.05),
        ("metered", {"tpm": 330_000}, 1200, 0.05),
        ("unstated", {"rps": 50}, 0, 0.5),
    ],
)
def test_a_rate_limit_holds_across_workers_and_loses_nothing(
    deployment, sim, name, limit, padding, most_refused
):
    sim.set(latency=0.2, **limit)
    assert all_scored(deployment, distinct(200, padding), name)
    assert sim.count("200") == 200 and sim.count("429") <= most_refused * 200


def test_identical_requests_in_flight_are_bought_once_unless_the_cache_is_off(deployment, sim):
    sim.set(latency=1)
    copies = distinct(50) * 10
    assert all_scored(deployment, copies, "alone") and sim.count() == 50
    sim.set(latency=0)
    assert all_scored(deployment, copies[:100], "uncached") and sim.count() == 150


def test_calls_that_come_one_by_one_are_shared_by_weight(deployment, sim, servers):
    client = deployment.client()
    for each in distinct(40):
        client.score("p", each["completions"][0], rubric="both")
    # 30 by weight, and 20 without. A call passes over an endpoint that cannot take it at that moment.
    assert 24 <= sim.count() <= 34 and sim.count() + servers[1].count() == 40


@pytest.mark.parametrize("fault", ["down", "no_credit"])
def test_a_dead_endpoint_is_left_and_then_probed_back_in(deployment, sim, servers, fault):
    sim.set(**{fault: True})
    servers[1].set(latency=0.1)
    assert all_scored(deployment, distinct(600), "both")
    assert servers[1].count("200") == 600 and sim.count() < 300
    sim.set(**{fault: False})
    eventually(lambda: all_scored(deployment, distinct(200), "both") and sim.count("200") > 20)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [({"key": "another"}, "refuses the API key (401"), ({"no_credit": True}, "is out of credit (429")],
)
def test_a_wrong_key_or_an_empty_account_fails_all_waiting_work_until_it_is_mended(
    deployment, sim, fault, cause
):
    sim.set(**fault)
    results = deployment.client().submit(distinct(1000), rubric="alone").wait()
    assert all(each.components["q"].errors[0].startswith(f"unavailable: alone {cause}") for each in results)
    assert sim.count() < 300
    sim.set(**CALM)
    assert all_scored(deployment, distinct(200), "alone")


def test_stalled_calls_are_hedged_within_a_budget(deployment, sim):
    sim.set(stall_rate=0.02, stall=600)
    client = deployment.client()
    assert all(each.rewards == [1] for each in client.submit(distinct(600), rubric="hedged").wait())
    assert sim.count("stalled") > 0 and sim.count() <= 600 * 1.08
    assert deployment.sql(
        "SELECT max(latency) < 60 FROM component_scores WHERE run = :run", run=client.run
    ) == [(True,)]


def test_no_key_is_stored_even_if_the_endpoint_repeats_it(deployment, servers):
    servers[2].answer = lambda call: (
        401,
        {"error": {"message": f"bad: {call.headers['authorization']}"}},
        {},
    )
    assert "bad: Bearer [key]" in deployment.client().score("p", "c", rubric="echo").errors["q"]
    broker = redis.Redis.from_url(deployment.env["REWARDLINE_BROKER_URL"])
    kept = [deployment.sql(f'SELECT * FROM "{table}"') for table in metadata.tables]
    kept += [
        (key, broker.get(key) if broker.type(key) == b"string" else broker.dump(key))
        for key in broker.scan_iter()
    ]
    assert KEY not in str(kept) + (deployment.folder / "workers.log").read_text()


def test_a_dead_workers_slots_and_purchases_come_back(deployment, sim):
    sim.set(latency=600)
    groups = distinct(6)
    first = deployment.client().submit(groups, rubric="narrow")
    eventually(lambda: sim.count() == 6)
    [(holder,)] = deployment.sql("SELECT DISTINCT holder FROM work")
    sim.set(latency=0)
    next(worker for worker in deployment.workers if f"-{worker.pid}-" in holder).send_signal(signal.SIGKILL)
    assert all_scored(deployment, groups + distinct(6), "narrow")
    assert all(each.rewards == [1] for each in first.wait())
    assert sim.count() == 6 + 12
