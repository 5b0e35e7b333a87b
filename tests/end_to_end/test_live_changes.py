"""Clients with different functions, models and keys in one home, each of which must get its own."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ops.harness.deployment import group, rubric
from ops.harness.gateway import TOKEN, Gateway
from ops.harness.scripted_endpoint import chat, scripted_endpoint
from rewardline import Client, ConfigError

FUNCTION = {"type": "function", "function": "f"}
JUDGE = {"type": "judge", "prompt": "{{ completion }}", "hedge": False}
GIVEN = {"rubrics": {"default": rubric(n={"type": "given"})}}


def with_function(function):
    return {"functions": {"f": function}, "rubrics": {"default": rubric(n=FUNCTION)}}


def with_judge(name="judge", **endpoint):
    return {"endpoints": {name: endpoint}, "rubrics": {"default": rubric(n=JUDGE | {"endpoints": [name]})}}


def rewards(client, *completions):
    return client.submit([group(*completions, id="g")]).wait(60)[0].rewards


@pytest.fixture(scope="module")
def deployment(deploy):
    with deploy("embedded", GIVEN) as deployment:
        deployment.client()  # which keeps the one supervisor running
        yield deployment


def test_an_edit_reaches_a_new_client_and_no_other_even_in_the_same_run(deployment):
    (deployment.folder / "edited.py").write_text(
        "import os, helper\ndef f(completion): return os._exit(1) if completion == 'die' else helper.N"
    )
    helper, config = deployment.folder / "helper.py", with_function(f"{deployment.folder}/edited.py:f")
    helper.write_text("N = 1")
    with deployment.client("same", config) as old:
        assert old.score("p", "c", group="one", size=1).reward == 1
        helper.write_text("N = 2")
        with deployment.client("same", config) as new:
            batches = [each.submit([group("a", "b", id="g")]) for each in (old, new)]
            assert [each.wait(60)[0].rewards for each in batches] == [[1, 1], [2, 2]]
            assert new.score("p", "c", group="one", size=1).reward == 2
            assert rewards(old, "die", "die") == [None, None]  # so its next process is a new one
            assert rewards(pickle.loads(pickle.dumps(old)), "a") == [1]
    found = deployment.sql(
        "SELECT DISTINCT fingerprint, coalesce(score, 1) FROM scores WHERE fingerprint LIKE 'f@%'"
    )
    assert sorted(score for _, score in found) == [1, 2] and len({version for version, _ in found}) == 2


def test_a_function_goes_straight_into_the_config_as_it_is_at_that_moment(deployment):
    bonus = {"long": 10}

    def parts(completion):
        if not completion:
            return inverse(0)
        return {"score": bonus["long"], "words": completion.split()}

    def inverse(number):
        return 1 / number

    config = with_function(parts)
    config["functions"]["g"] = lambda completion: len(completion)
    config["rubrics"]["default"]["components"]["size"] = {"type": "function", "function": "g"}
    with deployment.client(config=config, details=True) as client:
        bonus["long"] = 20
        [result] = client.submit([group("a b", "")]).wait(60)
        single = client.score("p", "c")
    assert result.rewards == [13, None] and config["functions"]["f"] is parts
    line = inverse.__code__.co_firstlineno + 1
    found = result.components["n"]
    assert found.errors[1] == f"crash: ZeroDivisionError: division by zero (test_live_changes.py:{line})"
    assert found.details[0] == {"words": ["a", "b"]} and "return 1 / number" in found.details[1]
    assert single.details == {"n": {"words": ["c"]}, "size": None}


def test_a_function_that_cannot_be_sent_or_loaded_harms_no_other_client(deployment):
    lock = threading.Lock()
    with pytest.raises(ConfigError, match=r"functions\.f: it uses a value that cannot be sent"):
        deployment.client(config=with_function(lambda: lock.locked()))
    with pytest.raises(ConfigError, match="nothing fills its parameter `text`"):
        deployment.client(config=with_function(lambda text: 1))
    with deployment.client() as client:
        assert client.score("p", "c", scores={"n": 4}).reward == 4


def test_shared_workers_take_no_function_from_a_client(deploy):
    with deploy("redis", GIVEN) as shared, pytest.raises(ConfigError, match="shared workers run only"):
        shared.client(config=with_function(lambda: 1))


def test_each_client_has_its_own_model_and_key_and_all_share_the_verdicts(deployment, monkeypatch):
    with scripted_endpoint() as endpoint:
        endpoint.answer = lambda call: chat(f"Score: {int(call.body['model'] == 'kind')}")
        clients = []
        for model, key in [("kind", "secret-one"), ("harsh", "secret-one"), ("kind", "secret-two")]:
            monkeypatch.setitem(deployment.env, "JUDGE_KEY", key)
            config = with_judge(url=endpoint.url, model=model, api_key_env="JUDGE_KEY")
            clients.append(deployment.client("judged", config))
        assert [rewards(each, "same") for each in clients] == [[1], [0], [1]]
        assert len(endpoint.calls) == 2
        rewards(clients[2], "new")
        assert endpoint.calls[-1].headers["authorization"] == "Bearer secret-two"
        monkeypatch.setitem(deployment.env, "JUDGE_KEY", "")
        with deployment.client(
            config=with_judge(url=endpoint.url, model="harsh", api_key_env="JUDGE_KEY")
        ) as keyless:
            assert rewards(keyless, "borrowed") == [0]
    assert not [
        each for each in deployment.home.rglob("*") if each.is_file() and b"secret-" in each.read_bytes()
    ]
    for each in clients:
        each.close()


def test_clients_that_share_an_endpoint_share_its_limit_and_its_calls(deployment):
    busy, most, lock = set(), [], threading.Lock()

    def answer(call):
        with lock:
            busy.add(id(call))
            most.append(len(busy))
        threading.Event().wait(0.05)
        busy.discard(id(call))
        return chat("Score: 1")

    with scripted_endpoint() as endpoint, ThreadPoolExecutor() as threads:
        endpoint.answer = answer
        limited = {"url": endpoint.url, "model": "m", "max_concurrency": 2}
        configs = [with_judge(**limited), with_judge(**limited, timeout=99), with_judge("renamed", **limited)]
        clients = [deployment.client(config=each) for each in configs]
        asked = [[f"{who} {n}" for n in range(8)] for who in ("both", "both", "third")]
        assert list(threads.map(lambda each, some: rewards(each, *some), clients, asked)) == [[1] * 8] * 3
    assert max(most) <= 2 and len(most) == 16
    for each in clients:
        each.close()


@pytest.mark.thorough
def test_a_gateway_gives_details_when_asked_and_follows_a_reload(deploy):
    code = "def f(): return {'score': %d, 'why': 'so'}"
    with deploy("embedded", with_function("functions.py:f"), code % 1) as deployment:
        gateway = Gateway(deployment)
        with Client(url=gateway.url, token=TOKEN, details=True) as client, gateway.client() as plain:
            batch = client.submit([group("a")])
            for [result] in (batch.wait(60), batch.as_completed(60)):
                assert result.components["n"].details == [{"why": "so"}]
            assert client.score("p", "c").details == {"n": {"why": "so"}}
            assert plain.score("p", "c").details is None
            assert "details" not in gateway.http.get(f"/v1/batches/{batch.id}").text
            (deployment.folder / "functions.py").write_text(code % 2)
            assert deployment.call("reload", "--config", "rewards.yaml").returncode == 0
            assert rewards(plain, "a") == [2]
