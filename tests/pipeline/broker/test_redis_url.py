"""Celery and the judges' shared limits take the same servers, and refuse the same."""

import asyncio
import subprocess
from contextlib import closing, suppress

import httpx
import pytest

from ops.harness.deployment import COMMAND, group, rubric
from ops.harness.servers import eventually, free_port, judge_sim, listens, program, redis_server, scripted
from rewardline._pipeline.broker.dispatch import Dispatcher
from rewardline._pipeline.common.errors import ConfigError, RewardlineError
from rewardline._workers.endpoints.coordination import LimitStoreUnreachable, RedisLimitStore


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """Signed by itself, for 127.0.0.1 and not for localhost."""
    files = [tmp_path_factory.mktemp("tls files") / name for name in ("cert.pem", "key.pem")]
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
    command = [program("openssl"), *options.split(), "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command, "-out", files[0], "-keyout", files[1]], check=True, capture_output=True)
    return files


@pytest.fixture(scope="module")
def tls_url(certificate):
    with redis_server("--tls-auth-clients", "no", tls=certificate) as server:
        yield f"{server.url}/1"


@pytest.fixture(autouse=True)
def no_heartbeats(monkeypatch):
    """They would go on after the server has ended."""
    monkeypatch.setattr(RedisLimitStore, "_stay_alive", lambda _: None)


def who_connects(url):
    connected, fleet = [], RedisLimitStore(url, "worker")
    with closing(Dispatcher(url)) as dispatcher, suppress(RewardlineError):
        dispatcher.check()
        connected.append("celery")
    with suppress(LimitStoreUnreachable):
        fleet.exchange([], [])
        connected.append("purchases")
    with suppress(LimitStoreUnreachable):
        connected.append(asyncio.run(fleet.settle("main", lambda *_: "limits")))
    return connected


ALL = ["celery", "purchases", "limits"]


@pytest.mark.parametrize(
    ("host", "options", "connected"),
    [
        ("127.0.0.1", "", []),
        ("127.0.0.1", "?ssl_cert_reqs=CERT_REQUIRED", []),
        ("127.0.0.1", "?ssl_ca_certs={}", ALL),
        ("127.0.0.1", "?ssl_cert_reqs=CERT_REQUIRED&ssl_ca_certs={}", ALL),
        ("127.0.0.1", "?ssl_cert_reqs=CERT_NONE", ALL),
        ("localhost", "?ssl_cert_reqs=none", ALL),
        ("localhost", "?ssl_ca_certs={}", []),
        ("localhost", "?ssl_ca_certs={}&ssl_check_hostname=False", ALL),
    ],
)
def test_all_verify_the_server_alike(tls_url, certificate, host, options, connected):
    assert who_connects(tls_url.replace("127.0.0.1", host) + options.format(certificate[0])) == connected


def test_a_server_that_is_not_trusted_is_named_as_the_cause(tls_url):
    with pytest.raises(RewardlineError, match="certificate verify failed"):
        Dispatcher(tls_url).check()


def test_a_judge_and_flower_work_on_a_server_that_wants_our_certificate(deploy, certificate):
    cert, key = (str(file).replace(" ", "%20") for file in certificate)
    with redis_server("--tls-ca-cert-file", certificate[0], tls=certificate) as server, judge_sim() as sim:
        url = f"{server.url}/0?ssl_ca_certs={cert}"
        assert who_connects(url) == []
        judge = {"type": "judge", "endpoints": ["main"], "prompt": "{{ completion }}"}
        config = {
            "endpoints": {"main": {"url": sim.url, "model": "judge"}},
            "rubrics": {"default": rubric(q=judge)},
        }
        with deploy("embedded", config, broker_url=f"{url}&ssl_certfile={cert}&ssl_keyfile={key}") as stack:
            stack.spawn([*COMMAND, "flower", "--config=rewards.yaml", f"--port={(port := free_port())}"])
            stack.start_workers("judge", "aggregator")
            [result] = (
                stack.client().submit([group(scripted("Score: 1"), scripted("Score: 0"))]).wait(timeout=60)
            )
            assert result.status == "done" and sim.count() == 2
            eventually(lambda: listens(port))
            assert "<td>judge</td>" in httpx.get(f"http://127.0.0.1:{port}/broker", timeout=30).text


@pytest.mark.parametrize(
    ("url", "problem"),
    [
        ("redis://127.0.0.1/0?ssl_cert_reqs=required", "only with rediss://"),
        ("redis://:pass?secret@127.0.0.1/0", "%3F"),
        ("rediss://:pass?secret@127.0.0.1/0", "its options can be ssl_ca_certs"),
        ("rediss://127.0.0.1/0?ssl_cert_reqs=yes", "one of required, optional, none"),
        ("rediss://127.0.0.1/0?ssl_ca_certs=/absent.pem", "there is no file '/absent.pem'"),
    ],
)
def test_an_option_that_would_not_hold_for_all_is_refused(url, problem):
    with pytest.raises(ConfigError, match=problem) as refusal:
        Dispatcher(url)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("database", [0, 1])
def test_a_cluster_is_refused(tmp_path, database):
    cluster = ["--cluster-enabled", "yes", "--cluster-port", free_port(), "--dir", tmp_path]
    with redis_server(*cluster) as server, pytest.raises(ConfigError, match="is a Redis Cluster"):
        Dispatcher(f"{server.url}/{database}").check()


def test_a_server_that_forbids_info_is_taken():
    with redis_server("--rename-command", "INFO", "") as server:
        assert who_connects(server.url) == ALL
