"""The Prometheus exporter."""

import logging
import signal
import sys
from contextlib import suppress

import click

from rewardline._pipeline.common.errors import RewardlineError
from rewardline._pipeline.common.logs import configure_logging
from rewardline._pipeline.store.db.migrate import existing_store

log = logging.getLogger("rewardline")


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help="Serve here, such as 9464. 0 picks a free one.",
)
@click.option("--host", metavar="ADDRESS", help="Where to listen. Default: 127.0.0.1.")
def metrics(port: int | None, host: str | None) -> None:
    """Prometheus metrics of the whole fleet: served on --port, or else printed once."""
    from prometheus_client import CollectorRegistry, generate_latest, start_http_server

    from rewardline._pipeline.monitoring.prometheus import StoreCollector

    collector, registry = StoreCollector(existing_store), CollectorRegistry()
    registry.register(collector)
    if port is None:
        if host:
            raise click.UsageError("--host needs --port")
        click.echo(generate_latest(registry), nl=False)
        sys.exit(2 if collector.trouble else 0)

    configure_logging(worker="metrics")
    collector.collect()  # a URL that can never work is refused now
    host = host or "127.0.0.1"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        server, thread = start_http_server(port, host, registry)
    except (OSError, UnicodeError) as error:
        raise RewardlineError(f"cannot listen on {host}, port {port}: {error}") from None
    with suppress(KeyboardInterrupt):
        log.info(
            "serving /metrics on %s, port %d", host, server.server_port, extra={"port": server.server_port}
        )
        thread.join()
