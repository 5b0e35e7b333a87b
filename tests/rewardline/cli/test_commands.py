import json
import signal
import subprocess

import httpx
import pytest

from ops.harness.deployment import COMMAND, group, rubric
from ops.harness.servers import eventually, free_port, judge_sim, program

FUNCTIONS = """
def number(completion):
    return float(completion)

def misspelt(completoin):
    return 1
"""
NUMBER = {
    "functions": {"f": "functions.py:number"},
    "rubrics": {"default": rubric(n={"type": "function", "function": "f"})},
}


def with_endpoint(url, **keys):
    return NUMBER | {"endpoints": {"main": {"url": url, "model": "judge", **keys}}}


@pytest.fixture(scope="module")
def scored(deploy):
    with deploy("embedded", NUMBER, FUNCTIONS) as deployment:
        groups = [group("1", "3", id="a", step=1), group("[bold]\x1b[2J", "5", id="b"), group("3", id="a")]
        deployment.done = deployment.score(groups, "--run", "exp", "--out", "out.jsonl")
        yield deployment


def test_score_writes_results_in_order_and_sums_up_failures(scored):
    results = [json.loads(line) for line in (scored.folder / "out.jsonl").read_text().splitlines()]
    assert [(each["id"], each["step"], each["rewards"]) for each in results] == [
        ("a", 1, [1, 3]),
        ("b", 0, [None, 5]),
        ("a", 0, [3]),
    ]
    assert (scored.done.returncode, scored.done.stdout) == (1, "")
    assert "n 4 0 3 1.633 1 5 1 crash" in " ".join(scored.done.stderr.split())
    assert scored.sql("SELECT count(DISTINCT batch_id) FROM rollout_rewards") == [(2,)]
    assert eventually(lambda: not scored.processes())


def test_status_counts_batches_and_groups(scored):
    [run] = json.loads(scored.call("status", "--json").stdout)["runs"]
    assert (run["run"], run["final_batches"], run["done"], run["partial"], run["last_step"]) == (
        "exp",
        2,
        2,
        1,
        1,
    )
    assert "exp" in scored.call("status", "exp").stdout
    assert scored.call("status", "other").stderr == "error: the store has no run 'other'\n"


def test_show_traces_a_group_and_keeps_its_text_as_text(scored):
    shown = scored.call("show", "b").stdout
    assert "completion: [bold]\\x1b[2J" in shown and "crash: ValueError" in shown and "\x1b" not in shown
    record = json.loads(scored.call("show", "exp", "a", "--step", 1, "--json").stdout)
    assert [(each["advantage"], each["components"][0]["score"]) for each in record["rollouts"]] == [
        (-1, 1),
        (1, 3),
    ]
    assert scored.call("show", "c").returncode == 2


@pytest.mark.parametrize(
    ("config", "second", "arguments", "message"),
    [
        (NUMBER, {"prompt": "p"}, [], "groups.jsonl:2: completions: is required"),
        (
            NUMBER,
            group("1"),
            ["--out", "absent/out.jsonl"],
            "--out absent/out.jsonl: No such file or directory",
        ),
        (NUMBER, group("1"), ["--out", "groups.jsonl"], "--out groups.jsonl: would overwrite the input"),
        (
            NUMBER | {"rubric": 1},
            group("1"),
            [],
            "rewards.yaml:11: rubric: unknown key; did you mean `rubrics`?",
        ),
        (
            with_endpoint("http://127.0.0.1:1/v1", api_key_env="ABSENT_KEY"),
            group("1"),
            [],
            "rewards.yaml:15: endpoints.main.api_key_env: the environment variable ABSENT_KEY is not set",
        ),
        (
            NUMBER | {"models": {"rm": {"path": "./absent"}}},
            group("1"),
            [],
            "rewards.yaml:13: models.rm.path: no such folder",
        ),
        (
            NUMBER | {"functions": {"f": "functions.py:misspelt"}},
            group("1"),
            [],
            "rewards.yaml:2: functions.f: nothing fills its parameter `completoin`",
        ),
    ],
    ids=["line", "folder", "overwrite", "key", "api key", "model", "function"],
)
def test_bad_input_gets_a_message_and_queues_nothing(deploy, config, second, arguments, message):
    with deploy("embedded", config, FUNCTIONS) as deployment:
        done = deployment.score([group("1"), second], *arguments, in_process=True)
        assert (done.returncode, done.stdout) == (2, "")
        assert done.stderr.splitlines()[-1].startswith(f"error: {message}") and "Traceback" not in done.stderr
        assert not deployment.home.exists() or deployment.sql("SELECT count(*) FROM groups") == [(0,)]
        assert eventually(lambda: not deployment.processes())


def test_an_unreachable_broker_is_named(deploy):
    with deploy("embedded", NUMBER, broker_url=f"redis://:secret@127.0.0.1:{free_port()}") as deployment:
        done = deployment.score([group("1")])
    assert done.returncode == 2 and "REWARDLINE_BROKER_URL: cannot reach" in done.stderr
    assert "secret" not in done.stderr


def test_check_tries_each_endpoint_and_function(deploy):
    with judge_sim() as sim, deploy("embedded", with_endpoint(sim.url), FUNCTIONS) as deployment:
        done = deployment.call("check", "--config", "rewards.yaml")
        assert (done.returncode, sim.count()) == (0, 1)
        assert "ok: functions.f: " in done.stdout and "ok: endpoints.main: judge answered" in done.stdout
        sim.set(key="another")
        done = deployment.call("check", "--config", "rewards.yaml")
        assert done.returncode == 2 and "invalid api key" in done.stderr
        assert not deployment.home.exists()


def start_up(deployment):
    command = [*COMMAND, "up", "--config", "rewards.yaml", "--flower-port", "0"]
    up = deployment.spawn(command, stdout=subprocess.PIPE, text=True)
    return up, next(line for line in up.stdout if line.startswith("Flower:")).split(maxsplit=1)[1].strip()


def test_up_shows_real_tasks_in_flower_and_takes_more_workers(deploy):
    program("redis-server")
    with deploy("embedded", NUMBER, FUNCTIONS, FLOWER_UNAUTHENTICATED_API="true") as deployment:
        up, flower = start_up(deployment)
        [extra] = deployment.start_workers("rules")

        def finished_tasks():
            with deployment.client(run="exp") as client:
                client.submit([group("1", "2")], step=7).wait()
            tasks = httpx.get(f"{flower}/api/tasks").json().values()
            found = {task["name"]: task for task in tasks if "exp" in (task["result"] or "") and task["name"]}
            return len(found) == 2 and found

        tasks = eventually(finished_tasks)
        assert (
            tasks["rewardline.score.rules"]["kwargs"]
            == "{'run': 'exp', 'step': 7, 'component': 'n', 'rollouts': 2}"
        )
        assert (
            tasks["rewardline.score.rules"]["result"]
            == "{'run': 'exp', 'step': 7, 'last_step': 7, 'component': 'n', 'scored': 2}"
        )
        assert "'groups': 1" in tasks["rewardline.aggregate"]["result"]
        extra.terminate()
        assert extra.wait() == 0
        up.send_signal(signal.SIGINT)
        assert up.wait() == 0
        assert eventually(
            lambda: all(each.info["cmdline"][0] == "/bin/sh" for each in deployment.processes())
        )


def test_up_without_redis_runs_embedded_and_says_how_to_get_it(deploy, tmp_path):
    with deploy("embedded", NUMBER, FUNCTIONS, PATH=str(tmp_path)) as deployment:
        up, flower = start_up(deployment)
        assert "install redis" in flower
        assert deployment.client().score("p", "2").reward == 2
        done = deployment.run("worker", "--config", "rewards.yaml", "--kind", "rules")
        assert done.returncode == 2 and "a worker needs Redis" in done.stderr
        up.terminate()
        assert up.wait() == 0


def test_scoring_a_file_without_ids_again_in_its_run_does_not_double_it(deploy):
    with deploy("embedded", NUMBER, FUNCTIONS) as deployment:
        deployment.client()
        for _ in range(2):
            deployment.score([group("1"), group("1")], "--run", "exp", "--out", "out.jsonl", in_process=True)
        assert deployment.sql("SELECT count(*) FROM rollout_rewards") == [(2,)]
        assert len((deployment.folder / "out.jsonl").read_text().splitlines()) == 2


def test_an_error_shows_a_files_escape_codes_as_text(deploy):
    with deploy("embedded", {"rubrics": {"default": rubric(a={"type": "math"})}}) as deployment:
        done = deployment.score([group("1", rubric="\x1b]0;title\x07\r")], in_process=True)
    assert done.returncode == 2 and r"\x1b]0;title\x07\r" in done.stderr
