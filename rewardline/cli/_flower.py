"""The command that runs Flower beside workers that were started one by one."""

from pathlib import Path

import click

from rewardline._pipeline.common.settings import Settings
from rewardline._pipeline.common.worker_kinds import RULES_QUEUE
from rewardline._pipeline.config.loading import load_config
from rewardline._pipeline.embedded.services import queues_of
from rewardline.cli._operate import redis_url
from rewardline.cli._terminal import config_option


@click.command()
@config_option
@click.option("--port", type=click.IntRange(1, 65535), default=5555, show_default=True, metavar="PORT")
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    metavar="ADDRESS",
    help="Any other than loopback needs REWARDLINE_FLOWER_PASSWORD.",
)
def flower(config_path: Path, port: int, host: str) -> None:
    """Show the workers, their tasks and the queues in a browser."""
    from rewardline._pipeline.monitoring.flower import serve_flower

    queues = list(dict.fromkeys([RULES_QUEUE, *queues_of(load_config(config_path))]))
    serve_flower(redis_url(Settings.from_environment(), "Flower"), queues, host, port)
