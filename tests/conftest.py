import itertools
import os

import pytest
import redis

from tests.support.deployment import Deployment
from tests.support.servers import postgres_server, redis_server

for variable in [name for name in os.environ if name.startswith("REWARDLINE_") and "TEST" not in name]:
    del os.environ[variable]  # never touch a developer's own store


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
            url = f"{server}/{next(numbers)}"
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
