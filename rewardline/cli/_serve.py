"""The command that runs the HTTP gateway."""

from pathlib import Path

import click

from rewardline._pipeline.config.loading import load_config
from rewardline.cli._terminal import config_option


@click.command()
@config_option
@click.option("--port", type=click.IntRange(0, 65535), required=True, metavar="PORT")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--run", metavar="NAME", help="The run of requests that name none; default: a fresh name.")
@click.option(
    "--max-request-mib",
    type=click.IntRange(1),
    default=256,
    show_default=True,
    metavar="N",
    help="The size of the largest request.",
)
def serve(config_path: Path, port: int, host: str, run: str | None, max_request_mib: int) -> None:
    """Score rollouts over HTTP. Needs REWARDLINE_TOKEN."""
    from rewardline._pipeline.gateway import server

    server.serve(load_config(config_path), host, port, run, max_request_mib << 20)
