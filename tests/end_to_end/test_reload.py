"""`reload`, with embedded and with shared workers, and what `replay` makes of a change."""

import pytest
import yaml

from ops.harness.deployment import group, rubric
from ops.harness.scripted_endpoint import chat, scripted_endpoint
from ops.harness.servers import eventually

FUNCTIONS = """
import pathlib, time

def f(completion):
    here = pathlib.Path(__file__)
    if completion == "held":
        here.with_name("held").touch()
        while not here.with_name("free").exists():
            time.sleep(0.01)
    return {number}
"""
CONFIG = {
    "functions": {"f": "functions.py:f"},
    "rubrics": {"default": rubric(n={"type": "function", "function": "f"})},
}


def edit(deployment, code):
    (deployment.folder / "functions.py").write_text(code)


def reload(deployment):
    return deployment.call("reload", "--config", "rewards.yaml")


@pytest.mark.parametrize("where", ["embedded", pytest.param("production", marks=pytest.mark.thorough)])
def test_workers_take_up_an_edit_unless_it_is_broken_and_no_group_is_split(deploy, where, caplog):
    with deploy(where, CONFIG, FUNCTIONS.format(number=1)) as deployment:
        workers = deployment.start_workers("rules", "aggregator") if where != "embedded" else []
        client = deployment.client("run")
        assert client.score("p", "c").reward == 1
        assert "already have" in reload(deployment).stdout

        edit(deployment, "import absent_module")
        refused = reload(deployment)
        assert refused.returncode == 2 and "absent_module' (functions.py:1)" in refused.stderr
        assert "the workers go on as they were" in refused.stderr
        assert client.score("p", "c").reward == 1

        assert client.score("p", "early", group="split", size=2, position=0, step=1).reward == 1
        edit(deployment, FUNCTIONS.format(number=2))
        done = reload(deployment)
        assert done.returncode == 0 and "functions.f: " in done.stdout
        assert client.score("p", "late", group="split", size=2, position=1, step=1).reward == 2
        assert client.collect(["split"], step=1).wait(60)[0].rewards == [2, 2]
        assert eventually(lambda: client.score("p", "c") and "the function f has changed" in caplog.text)
        assert all(worker.poll() is None for worker in workers)

        stale = deployment.call("replay", "run", "--config", "rewards.yaml")
        assert stale.returncode == 2 and "another version of the function f" in stale.stderr


@pytest.mark.thorough
def test_work_under_way_is_finished_and_a_function_in_use_cannot_be_dropped(deploy):
    with deploy("embedded", CONFIG, FUNCTIONS.format(number=1)) as deployment:
        client = deployment.client("run")
        batch = client.submit([group("held", "a", "b")] + [group(*"abcd")] * 30)
        eventually((deployment.folder / "held").exists)
        edit(deployment, FUNCTIONS.format(number=2))
        assert reload(deployment).returncode == 0
        (deployment.folder / "free").touch()
        assert {tuple(set(each.rewards)) for each in batch.wait(60)} <= {(1,), (2,)}

        again = deployment.call("replay", "run", "--config", "rewards.yaml", "--rescore", "--run", "again")
        assert again.returncode == 0
        assert deployment.sql("SELECT DISTINCT reward FROM rollout_rewards WHERE run = 'again'") == [(2,)]
        assert deployment.call("replay", "again", "--config", "rewards.yaml").returncode == 0

        deployment.config.write_text(yaml.safe_dump({"rubrics": {"default": rubric(n={"type": "given"})}}))
        assert "`functions` defines no 'f', which `n` of the running rubric" in reload(deployment).stderr
        client.close()
        assert "no running worker uses rewards.yaml" in reload(deployment).stderr


@pytest.mark.thorough
def test_waiting_work_goes_on_with_a_new_address_and_key(deploy):
    with scripted_endpoint() as down, scripted_endpoint() as up:
        down.answer, up.answer = lambda _: (503, {}, {}), lambda _: chat("Score: 1")
        judge = {"type": "judge", "endpoints": ["judge"], "prompt": "{{ completion }}"}
        endpoint = {"url": down.url, "model": "m", "api_key_env": "JUDGE_KEY"}
        config = {"endpoints": {"judge": endpoint}, "rubrics": {"default": rubric(n=judge)}}
        with deploy("embedded", config, JUDGE_KEY="old") as deployment:
            batch = deployment.client().submit([group("a", "b")])
            eventually(lambda: down.calls)
            endpoint["url"], deployment.env["JUDGE_KEY"] = up.url, "new"
            deployment.config.write_text(yaml.safe_dump(config))
            assert reload(deployment).stdout == "replaced the judge worker\n"
            assert batch.wait(60)[0].rewards == [1, 1]
            assert {call.headers["authorization"] for call in up.calls} == {"Bearer new"}
            assert not (deployment.home / "logs" / "rules.log").exists()


@pytest.mark.thorough
def test_a_shared_worker_whose_copy_differs_stops_the_reload(deploy):
    with deploy("redis", CONFIG, FUNCTIONS.format(number=1)) as deployment:
        deployment.start_workers("rules", "aggregator")
        (elsewhere := deployment.folder / "elsewhere").mkdir()
        (elsewhere / "rewards.yaml").write_text(deployment.config.read_text())
        (elsewhere / "functions.py").write_text(FUNCTIONS.format(number=2))
        refused = deployment.call("reload", "--config", "elsewhere/rewards.yaml")
        assert refused.returncode == 2 and "its functions.f is not that of" in refused.stderr
        assert deployment.client().score("p", "c").reward == 1


@pytest.mark.thorough
def test_a_shared_worker_takes_up_a_model_and_says_that_it_keeps_its_key(deploy):
    with scripted_endpoint() as server:
        server.answer = lambda call: chat(f"Score: {int(call.body['model'] == 'kind')}")
        judge = {"type": "judge", "endpoints": ["judge"], "prompt": "{{ completion }}"}
        endpoint = {"url": server.url, "model": "harsh", "api_key_env": "JUDGE_KEY"}
        config = {"endpoints": {"judge": endpoint}, "rubrics": {"default": rubric(n=judge)}}
        with deploy("redis", config, JUDGE_KEY="old") as deployment:
            deployment.start_workers("judge", "aggregator")
            assert deployment.client().score("p", "c").reward == 0
            endpoint["model"], deployment.env["JUDGE_KEY"] = "kind", "new"
            deployment.config.write_text(yaml.safe_dump(config))
            assert "keeps its own JUDGE_KEY" in reload(deployment).stdout
            assert deployment.client().score("p", "c").reward == 1
