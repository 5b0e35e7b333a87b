"""Rules that hang, crash or misbehave cost one rollout each."""

import json

import psutil
import pytest

from ops.harness.deployment import group, rubric
from ops.harness.servers import eventually

FUNCTIONS = """
import asyncio, os, pathlib, subprocess, sys, time
import numpy

def unruly(completion, metadata):
    if completion == "hang":
        helper = subprocess.Popen(["sleep", "600"])
        with open(metadata["log"], "a") as log:
            log.write(f"{os.getpid()} {helper.pid}\\n")
        9 ** 9 ** 9 ** 9
    if completion == "die":
        os.kill(os.getpid(), 9)
    if completion == "exit":
        sys.exit(3)
    print("this must not disturb anything")
    return eval(completion)

async def blocking(completion):
    if completion == "hang":
        time.sleep(600)
    await asyncio.sleep(0.01)
    return 1

arrived = 0

async def meeting():
    global arrived
    arrived += 1
    while arrived < 20:
        await asyncio.sleep(0.01)
    return 1

async def waiting(metadata):
    with open(metadata["log"], "a") as log:
        log.write("x")
    await asyncio.sleep(600)

def forking(completion):
    if not (pid := os.fork()):
        exec(completion)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

def greedy(metadata):
    return len([metadata["words"].pop() for _ in list(metadata["words"])])

def everything(prompt, completion, messages, reference, metadata, extra, length, step, split):
    seen = [prompt, completion, len(messages), reference, metadata, extra, length, step, split]
    return {"score": 1, "seen": seen}
"""
NAMES = ("unruly", "blocking", "meeting", "waiting", "forking", "greedy", "everything")
CONFIG = {
    "functions": {name: f"functions.py:{name}" for name in NAMES},
    "rubrics": {name: rubric(f={"type": "function", "function": name, "timeout": 2}) for name in NAMES}
    | {"math": rubric(correct={"type": "math", "timeout": 2, "on_failure": {"timeout": -1}})},
}


@pytest.fixture(scope="module")
def deployment(deploy):
    with deploy("embedded", CONFIG, FUNCTIONS) as deployment:
        yield deployment


@pytest.fixture(scope="module")
def client(deployment):
    return deployment.client()


def is_gone(pid):
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_a_hang_is_killed_with_its_children_and_not_retried(client, tmp_path):
    [result] = client.submit([group("hang", "1", log=str(tmp_path / "log"))], rubric="unruly").wait()
    assert result.components["f"].errors == ["timeout: no result within 2 s", None]
    [line] = (tmp_path / "log").read_text().splitlines()
    assert eventually(lambda: all(is_gone(int(pid)) for pid in line.split()))
    assert client.score("p", "2", rubric="unruly").reward == 2


def test_a_process_that_dies_costs_one_rollout(client):
    [result] = client.submit([group("die", "exit", "1")], rubric="unruly").wait()
    died, exited, fine = result.components["f"].errors
    assert died.startswith("crash: its process ended with signal 9")
    assert exited.startswith("crash: SystemExit: 3") and fine is None


@pytest.mark.parametrize(
    ("returned", "score"),
    [
        ("True", 1),
        ("numpy.float32(0.5)", 0.5),
        ("numpy.bool_(False)", 0),
        ("{'score': 1, 'pred': object()}", 1),
        ("{'score': 0, 'value': 9**9999}", 0),
    ],
)
def test_numbers_of_any_type_are_scores(client, returned, score):
    assert client.score("p", returned, rubric="unruly").scores == {"f": score}


@pytest.mark.parametrize(
    "returned", ["'0.5'", "[1]", "{'acc': 1}", "{'score': float('nan')}", "10**400", "9**9999", "object()"]
)
def test_anything_else_is_invalid(client, returned):
    one = client.score("p", returned, rubric="unruly")
    assert one.reward is None and one.errors["f"].startswith("invalid: ")


def test_extra_fields_that_differ_leave_the_keys_alike(client):
    ones = [client.score("p", text, rubric="unruly") for text in ("{'score': 1, 'pred': 7}", "{'score': 0}")]
    assert [one.scores for one in ones] == [{"f": 1}, {"f": 0}]


def test_async_calls_run_together(client):
    [result] = client.submit([group(*"x" * 20)], rubric="meeting").wait()
    assert result.rewards == [1] * 20


def test_an_async_call_that_blocks_its_loop_fails_alone(client):
    [result] = client.submit([group("a", "hang", "b")], rubric="blocking").wait()
    assert result.mask == [1, 0, 1]


def test_a_function_gets_what_it_names(client, deployment):
    fields = {"reference": {"a": [1]}, "metadata": {"m": 1}, "extra": {"e": 2}, "length": 3, "step": 4}
    client.score([{"role": "user", "content": "hi"}], "yo", rubric="everything", split="test", **fields)
    [(detail,)] = deployment.sql("SELECT detail FROM component_scores WHERE rubric = 'everything'")
    assert detail == '{"seen":["hi","yo",2,{"a":[1]},{"m":1},{"e":2},3,4,"test"]}'


def test_math_outlasts_an_endless_computation_and_refuses_an_empty_reference(client):
    endless = group(r"\boxed{9^{9^{9^{9}}}}", r"So \boxed{12}.", reference="12")
    results = client.submit([endless, group(r"\boxed{3}", reference=""), group("3")], rubric="math").wait()
    assert results[0].rewards in ([0, 1], [-1, 1])
    assert [result.components["correct"].errors[0][:9] for result in results[1:]] == ["invalid: "] * 2


def test_async_calls_that_only_wait_time_out_together(client, tmp_path):
    [result] = client.submit([group(*"x" * 16, log=str(tmp_path / "log"))], rubric="waiting").wait()
    assert result.components["f"].errors == ["timeout: no result within 2 s"] * 16
    assert (tmp_path / "log").read_text() == "x" * 16


def test_a_function_that_changes_its_arguments_does_not_reach_its_siblings(client):
    [result] = client.submit([group(*"x" * 200, words=["a", "b"])], rubric="greedy").wait()
    assert result.rewards == [2] * 200


def test_an_edit_does_not_reach_running_workers(client, deployment):
    (deployment.folder / "functions.py").write_text("raise SystemExit")
    [result] = client.submit([group("die", "die", "die", "7")], rubric="unruly").wait()
    assert result.rewards == [None, None, None, 7]


def test_a_fork_that_raises_gives_no_answer_of_its_own(client):
    codes = {"1 / 0": 1, "pass": 0, "sys.exit(7)": 7, "sys.exit()": 0}
    [result] = client.submit([group(*list(codes) * 10)], rubric="forking").wait()
    assert result.rewards == list(codes.values()) * 10


def test_a_long_detail_is_shortened(client, deployment):
    client.score("p", "{'score': 1, 'a': 'x' * 10**7, 'b': [1] * 10**6, 'c': 7}", rubric="unruly", step=77)
    [(detail,)] = deployment.sql("SELECT detail FROM component_scores WHERE step = 77")
    assert len(detail) < 17_000 and json.loads(detail)["c"] == 7


def test_any_exception_is_named(client):
    raising = ["KeyboardInterrupt", "asyncio.CancelledError", "type('Mute', (Exception,), {'__str__': None})"]
    [result] = client.submit(
        [group(*(f"exec({f'raise {each}'!r})" for each in raising))], rubric="unruly"
    ).wait()
    names = [error.split()[1].rstrip(":") for error in result.components["f"].errors]
    assert names == ["KeyboardInterrupt", "CancelledError", "Mute"]
