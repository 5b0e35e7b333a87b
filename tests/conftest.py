import gc
import itertools
import os
import signal

import pytest
import redis

from ops.harness.deployment import Deployment
from ops.harness.servers import postgres_server, redis_server
from tests.support.operated_store import migrated_store, store

__all__ = ["migrated_store", "store"]

for variable in [name for name in os.environ if name.startswith("REWARDLINE_") and "TEST" not in name]:
    del os.environ[variable]  # never touch a developer's own store
# Tests run side by side, so the threads of torch and numpy would only spin, waiting for a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# A shell's background job ignores Ctrl-C, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

LONGEST_FIRST = [
    "test_chaos.py",
    "test_judge_fleet.py",
    "test_main_job.py",
    "test_commands.py",
    "test_client.py",
]


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run the larger repeats of some tests")
    parser.addoption("--trainers", action="store_true", help="run only the tests marked `trainers`")


def pytest_collection(session):
    gc.disable()  # importing makes many objects and little garbage


def pytest_collection_finish(session):
    gc.freeze()
    gc.enable()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    def wanted(item):
        if item.get_closest_marker("thorough") and not config.getoption("thorough"):
            return False
        return bool(item.get_closest_marker("trainers")) == config.getoption("trainers")

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items[:])
    # Files that start workers go first, so that the quick ones keep every core busy to the end.
    deploying = {
        item.path for item in items if "deploy" in item.fixturenames or item.path.name in LONGEST_FIRST
    }
    places = {name: place for place, name in enumerate(LONGEST_FIRST)}
    items.sort(key=lambda item: (item.path not in deploying, places.get(item.path.name, len(places))))


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(scope="session")
def new_broker():
    """Gives the URL of an empty Redis database."""
    numbers = itertools.cycle(range(16))
    with redis_server() as server:

        def new():
            url = f"{server.url}/{next(numbers)}"
            redis.Redis.from_url(url).flushdb()
            return url

        yield new


@pytest.fixture(scope="session")
def deploy(request, tmp_path_factory):
    """Makes a Deployment: `embedded` is the default one, `production` has Redis and PostgreSQL."""

    def make(where, config, functions="", **variables):
        if where == "production":
            variables["database_url"] = request.getfixturevalue("postgres").new_database()
        if where in ("production", "redis"):
            variables["broker_url"] = request.getfixturevalue("new_broker")()
        return Deployment(tmp_path_factory.mktemp(where), config, functions, **variables)

    return make


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'store.db'}"
    return request.getfixturevalue("postgres").new_database()
