"""docker-compose.yml, checked by Compose itself and then run without Docker."""

import json
import os
import re
import tempfile
import time
import tomllib
from pathlib import Path

import httpx
import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ops.harness.deployment import group, rubric
from ops.harness.scripted_endpoint import chat, scripted_endpoint
from ops.harness.servers import eventually
from rewardline import Client
from tests.ops.composed import SECRETS, Composed, compose_config, resolved_services
from tests.support.shared import CHECKOUT

WORKERS = ["rules", "judge", "aggregator", "code", "gpu"]
FLOWER_LOGIN = ("rewardline", SECRETS["REWARDLINE_FLOWER_PASSWORD"])


@pytest.fixture(scope="module")
def endpoint():
    with scripted_endpoint() as server:
        server.answer = lambda call: chat("Score: 5")
        yield server


@pytest.fixture(scope="module")
def services(tmp_path_factory, endpoint):
    project = tmp_path_factory.mktemp("project")
    judge = {"type": "judge", "endpoints": ["main"], "prompt": "{{ completion }}", "scale": [0, 10]}
    config = {
        "endpoints": {"main": {"url": endpoint.url, "model": "judge", "api_key_env": "JUDGE_KEY"}},
        "functions": {"number": "functions.py:number"},
        "rubrics": {"default": rubric(n={"type": "function", "function": "number"}, quality=judge)},
    }
    (project / "mine").mkdir()
    (project / "mine/ours.yaml").write_text(yaml.safe_dump(config))
    (project / "mine/functions.py").write_text("def number(completion): return float(completion)")
    (project / ".env.workers").write_text("JUDGE_KEY=the-key\n")
    return resolved_services(project, CONFIG_FOLDER="./mine", CONFIG_FILE="ours.yaml")


@pytest.fixture(scope="module")
def stack(services):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o711)  # PostgreSQL may run as another user
        composed = Composed(services, Path(folder))
        try:
            composed.up()
            yield composed
        finally:
            composed.down()


@pytest.mark.parametrize("secret", SECRETS)
def test_no_secret_has_a_default(tmp_path, secret):
    done = compose_config(tmp_path, **{name: "set" for name in SECRETS if name != secret})
    assert done.returncode != 0 and f"{secret} is missing a value: set it in .env" in done.stderr


def test_services_are_private_watched_and_restarted(services):
    for name, service in services.items():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        assert service["init"] and "/" not in service.get("image", "")
        assert name == "migrate" or (service["healthcheck"] and service["restart"] == "unless-stopped")
        assert ("JUDGE_KEY" in service["environment"]) == (name in WORKERS)
    assert [name for name, each in services.items() if "REWARDLINE_TOKEN" in each["environment"]] == [
        "gateway",
        "viewer",
    ]


def test_workers_can_be_scaled_and_have_time_to_drain(services):
    for worker in map(services.get, WORKERS):
        assert not {"ports", "container_name", "hostname"} & set(worker)
        assert int(worker["stop_grace_period"].removesuffix("s")) > 25
        assert worker["depends_on"]["migrate"]["condition"] == "service_completed_successfully"
    assert {name: each["profiles"] for name, each in services.items() if "profiles" in each} == {
        "code": ["code"],
        "gpu": ["gpu"],
    }


def test_a_redis_password_that_would_break_the_url_is_refused(tmp_path):
    composed = Composed(resolved_services(tmp_path / "project", REDIS_PASSWORD="a/b"), tmp_path)
    try:
        assert composed.start("redis").wait(60) == 2
    finally:
        composed.down()
    assert "REDIS_PASSWORD goes into a URL" in composed.log("redis")


def test_a_trainer_on_the_host_gets_a_batch_scored(stack, endpoint, monkeypatch, tmp_path):
    for name, value in {
        "REWARDLINE_HOME": str(tmp_path),
        "REWARDLINE_DATABASE_URL": f"postgresql://rewardline@{stack.address('postgres')}/rewardline",
        "PGPASSWORD": SECRETS["POSTGRES_PASSWORD"],
        "REWARDLINE_BROKER_URL": f"redis://:{SECRETS['REDIS_PASSWORD']}@{stack.address('redis')}/0",
    }.items():
        monkeypatch.setenv(name, value)
    [mounted] = stack.services["rules"]["volumes"]
    with Client(Path(mounted["source"], "ours.yaml"), run="exp") as client:
        [result] = client.submit([group("1", "2")], step=3).wait(timeout=120)
    assert (result.rewards, result.advantages) == ([1.5, 2.5], [-0.5, 0.5])
    assert endpoint.calls[0].headers["authorization"] == "Bearer the-key"
    assert "rewardline_" in httpx.get(f"http://{stack.address('metrics')}/metrics", timeout=60).text
    assert 'href="run?run=exp"' in httpx.get(f"http://{stack.address('viewer')}", timeout=60).text
    assert any("is ready" in json.loads(line)["message"] for line in stack.log("judge").splitlines())


def test_flower_needs_its_password_and_lists_workers_and_queues(stack):
    url = f"http://{stack.address('flower')}"
    assert httpx.get(f"{url}/workers", timeout=60).status_code == 401
    with httpx.Client(base_url=url, auth=FLOWER_LOGIN, timeout=60) as flower:
        queues = flower.get("/api/queues/length").json()["active_queues"]
        assert [queue["name"] for queue in queues] == ["rules", "judge", "aggregator"]
        eventually(lambda: len(flower.get("/workers?json=1").json()["data"]) == 3)


def test_a_worker_stops_on_sigterm_and_is_unhealthy_once_its_heartbeat_is_old(stack):
    worker = stack.running["rules"].process
    worker.terminate()
    assert worker.wait() == 0
    os.utime(stack.folder / "rules/heartbeat", (time.time() - 11,) * 2)
    assert not stack.is_healthy("rules")


def test_the_code_worker_starts_and_is_healthy(stack):
    stack.start("code")
    stack.wait_for("code")
    assert stack.is_healthy("code")


@pytest.mark.parametrize(
    ("lock", "extras"),
    [("requirements.lock", ["postgres"]), ("ops/gpu-constraints.txt", ["postgres", "gpu", "vllm"])],
)
def test_the_image_gets_every_package_and_locked_dependency(lock, extras):
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    copied = " ".join(
        re.findall(r"^COPY (\w.*) \S+$", (CHECKOUT / "ops/Dockerfile").read_text(), re.M)
    ).split()
    assert set(copied) == set(re.findall(r"^!(.*)", (CHECKOUT / ".dockerignore").read_text(), re.M))
    setup = project["tool"]["setuptools"]
    assert {setup["package-dir"].get(top, top) for top in setup["packages"] if "." not in top} <= set(copied)

    locked = dict(re.findall(r"^([\w.-]+)==(\S+)", (CHECKOUT / lock).read_text(), re.M))
    needed = project["project"]["dependencies"]
    needed += [each for extra in extras for each in project["project"]["optional-dependencies"][extra]]
    for each in (Requirement(each) for each in needed if not each.startswith("rewardline")):
        version = locked.get(canonicalize_name(each.name))
        assert version and version in each.specifier, f"{each}: refresh {lock}, as its header says"
