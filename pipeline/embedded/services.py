"""Which processes a configuration needs on this machine."""

import secrets
import shutil
import socket
import uuid

from rewardline._pipeline.broker.sqlite_transport import create_broker
from rewardline._pipeline.common.errors import RewardlineError
from rewardline._pipeline.common.json_values import content_hash
from rewardline._pipeline.common.processes import python_module
from rewardline._pipeline.common.settings import Settings
from rewardline._pipeline.common.worker_kinds import (
    RULES_QUEUE,
    WORKER_KINDS,
)
from rewardline._pipeline.config.file import Config
from rewardline._pipeline.embedded.home import Home, Service, StackPlan
from rewardline._pipeline.embedded.roster import write_whole
from rewardline._pipeline.embedded.supervised import WORKERS


def worker_command(queue: str, *arguments: str) -> list[str]:
    return python_module(WORKERS, queue, *arguments)


def queues_of(config: Config) -> list[str]:
    return [queue for kind in WORKER_KINDS.values() for queue in kind.queues(config.sections)]


def make_plan(home: Home, config: Config, settings: Settings, flower_port: int | None) -> StackPlan:
    """Prepare the files that the services read. With a port for Flower, the stack runs on Redis if it can."""
    services = []
    broker_url, flower_url = settings.broker_url, None
    server = shutil.which("redis-server") or shutil.which("valkey-server")
    if flower_port is not None and not broker_url and server:
        broker_url, redis = _private_redis(home, server)
        services.append(redis)
    if flower_port is not None and broker_url:
        port = _free_port(flower_port)
        flower_url = f"http://127.0.0.1:{port}"
        queues = dict.fromkeys([RULES_QUEUE, *queues_of(config)])
        services.append(
            Service("flower", python_module("rewardline._pipeline.monitoring.flower", str(port), *queues))
        )
    return StackPlan(
        id=uuid.uuid4().hex,
        host=socket.gethostname(),
        database=content_hash(settings.database_url),
        broker_url=broker_url or create_broker(home.folder / "broker.db"),
        services=services,
        flower_url=flower_url,
    )


def _private_redis(home: Home, server: str) -> tuple[str, Service]:
    port, password = _free_port(0), secrets.token_hex(16)
    settings = home.folder / "redis.conf"
    write_whole(settings, f'bind 127.0.0.1\nport {port}\nrequirepass {password}\nsave ""\n')
    command = [server, str(settings), "--dir", str(home.folder)]
    return f"redis://:{password}@127.0.0.1:{port}/0", Service("redis", command)


def _free_port(wanted: int) -> int:
    try:
        with socket.create_server(("127.0.0.1", wanted)) as probe:
            return int(probe.getsockname()[1])
    except OSError:
        raise RewardlineError(
            f"port {wanted} is taken or not allowed; choose another with --flower-port"
        ) from None
