"""Supervision, against a stand-in for vLLM's process."""

import os
import signal
import socket
import time
import venv
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from ops.harness.servers import eventually
from rewardline._gpu_workers.inputs.model_files import ModelError
from rewardline._gpu_workers.vllm_engine import server as vllm_server
from rewardline._gpu_workers.vllm_engine.server import VllmServer
from tests.support.fake_vllm import REPLY, FakeVllm

OUT_OF_MEMORY = """\
\x1b[0;36m(EngineCore pid=7)\x1b[0m ERROR [core.py:1] Traceback (most recent call last):
\x1b[0;36m(EngineCore pid=7)\x1b[0m ERROR [core.py:1] torch.OutOfMemoryError: CUDA out of memory.
(APIServer pid=6)     raise RuntimeError(
(APIServer pid=6) RuntimeError: Engine core initialization failed. See root cause above.
"""
BAD_CONFIG = """\
pydantic_core._pydantic_core.ValidationError: 1 validation error for ModelConfig
  Value error, Model architectures ['Odd'] are not supported. [type=value_error, input_value=1]
    For further information visit the page of pydantic
"""


@pytest.fixture
def fake(tmp_path):
    return FakeVllm(tmp_path)


@pytest.fixture
def serve(fake, monkeypatch):
    monkeypatch.setattr(vllm_server, "CHECK_SECONDS", 0.02)
    servers = []

    def make(**options):
        options = {"task": "generate", "served_name": "critic", "python": fake.python} | options
        servers.append(VllmServer("some/model", **options))
        return servers[-1]

    yield make
    for server in servers:
        server.stop()


def chat(server):
    url = f"{server.url}/chat/completions"
    body = {"model": "critic", "messages": [{"role": "user", "content": "Rate it."}]}
    reply = httpx.post(url, json=body, headers=server.headers, trust_env=False)
    return reply.json()["choices"][0]["message"]["content"]


def runs(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def is_gone(start):
    return not runs(start["pid"]) and not runs(start["engine"])


def let_the_supervisor_look():
    time.sleep(10 * vllm_server.CHECK_SECONDS)


def test_it_serves_between_start_and_stop(serve, fake):
    server = serve(api_key="sk-secret", dtype="float16", max_length=99, args=["--enforce-eager"])
    assert server.url is None and not fake.starts
    server.start()
    assert chat(server) == REPLY
    [start] = fake.starts
    command = " ".join(start["argv"])
    assert "--dtype float16 --max-model-len 99 --enforce-eager" in command and "sk-secret" not in command
    assert start["variables"]["VLLM_API_KEY"] == "sk-secret"
    assert start["variables"]["VLLM_NO_USAGE_STATS"] == "1"
    assert start["variables"]["VLLM_SERVER_DEV_MODE"] == "0"
    server.stop()
    assert server.url is None
    eventually(lambda: is_gone(start))
    with pytest.raises(ModelError, match="stopped"):
        server.wake()


def test_on_every_interface_it_goes_by_the_machines_name(serve, monkeypatch):
    monkeypatch.setattr(vllm_server, "EVERY_INTERFACE", "127.0.0.1")  # so the test stays on loopback
    server = serve()
    server.start()
    assert httpx.URL(server.url).host == socket.gethostname().lower()


@pytest.mark.parametrize("victim", ["pid", "engine"])
def test_it_comes_back_at_the_same_address_when_a_part_of_it_dies(serve, fake, victim):
    server = serve()
    server.start()
    url, [first] = server.url, fake.starts
    os.kill(first[victim], signal.SIGKILL)
    eventually(lambda: len(fake.starts) == 2 and server.url)
    assert server.url == url and chat(server) == REPLY and is_gone(first)


def test_it_is_restarted_when_it_hangs(serve, fake, monkeypatch):
    server = serve()
    server.start()
    os.kill(fake.starts[0]["pid"], signal.SIGSTOP)
    monkeypatch.setattr(vllm_server, "HEALTH_TIMEOUT", 0.2)
    monkeypatch.setattr(vllm_server, "LONGEST_SILENCE", 0)
    eventually(lambda: len(fake.starts) > 1 and is_gone(fake.starts[0]))


def test_a_restart_that_fails_is_told_of_and_tried_again(serve, fake, caplog):
    server = serve()
    server.start()
    fake.set(fails_with=OUT_OF_MEMORY)
    os.kill(fake.starts[0]["pid"], signal.SIGKILL)
    eventually(lambda: "CUDA out of memory.; trying again" in caplog.text)
    assert server.url is None
    fake.set()
    eventually(lambda: server.url)
    assert chat(server) == REPLY


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (OUT_OF_MEMORY, "OutOfMemoryError: CUDA out of memory."),
        (BAD_CONFIG, "Model architectures ['Odd'] are not supported."),
        ("api_server.py: error: unrecognized arguments: --odd", "error: unrecognized arguments: --odd"),
        ("WARNING 12-25 16:58:03 A low ulimit can cause `OSError: Too many open files`", "exit code 1"),
    ],
    ids=["memory", "model", "flag", "silent"],
)
def test_a_failed_start_gives_its_cause_and_leaves_nothing(serve, fake, log, cause):
    fake.set(fails_with=log)
    server = serve()
    with pytest.raises(ModelError) as raised:
        server.start()
    assert str(raised.value) == f"vLLM cannot serve some/model: {cause}"
    assert server.url is None
    eventually(lambda: is_gone(fake.starts[0]))


def test_an_interpreter_that_is_absent_or_lacks_vllm_is_named(serve, tmp_path):
    with pytest.raises(ModelError, match=r"cannot run .*/bare/bin/python: No such file"):
        serve(python=str(tmp_path / "bare/bin/python")).start()
    venv.create(tmp_path / "bare", symlinks=True)
    with pytest.raises(ModelError, match=r"vLLM is not installed for .*/bare/bin/python"):
        serve(python=str(tmp_path / "bare/bin/python")).start()


def test_a_model_without_a_head_cannot_score(serve, fake):
    fake.set(no_head=True)
    with pytest.raises(ModelError, match="no classification head"):
        serve(task="score").start()
    assert not runs(fake.starts[0]["pid"])


def test_one_process_sleeps_and_wakes(serve, fake):
    server = serve(sleeps=True, api_key="sk-secret")
    server.sleep()
    assert not fake.starts
    for _ in range(2):
        server.wake()
        server.wake()
        assert chat(server) == REPLY
        server.sleep()
        server.sleep()
        assert server.url is None
    assert [event["query"] for event in fake.events("/sleep")] == ["level=1"] * 2
    assert len(fake.events("/wake_up")) == len(fake.starts) == 1


@pytest.mark.parametrize("fault", [{"no_sleep_mode": True}, {"broken": ["/sleep"]}], ids=["absent", "broken"])
def test_it_is_stopped_if_it_cannot_sleep(serve, fake, fault):
    fake.set(**fault)
    server = serve(sleeps=True)
    server.wake()
    starts = fake.starts
    server.sleep()
    let_the_supervisor_look()
    assert fake.starts == starts and is_gone(starts[-1])
    server.wake()
    assert chat(server) == REPLY and len(fake.starts) == len(starts) + 1


def test_a_death_in_its_sleep_is_mended_only_at_the_next_wake(serve, fake):
    server = serve(sleeps=True)
    server.wake()
    server.sleep()
    os.kill(fake.starts[0]["engine"], signal.SIGKILL)
    let_the_supervisor_look()
    assert len(fake.starts) == 1
    server.wake()
    assert chat(server) == REPLY and len(fake.starts) == 2


@pytest.mark.parametrize("interruption", [VllmServer.sleep, VllmServer.stop])
def test_a_start_can_be_cut_short(serve, fake, interruption):
    fake.set(never_starts=True)
    server = serve(sleeps=True)
    with ThreadPoolExecutor(1) as pool:
        starting = pool.submit(server.wake)
        [start] = eventually(lambda: fake.starts)
        interruption(server)
        assert not runs(start["pid"])
        starting.result()
    assert server.url is None
