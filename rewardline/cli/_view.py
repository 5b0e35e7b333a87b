"""The command that serves the viewer."""

import os
import signal
import sys
from contextlib import closing, suppress

import click

from rewardline._pipeline.common.settings import Settings
from rewardline._pipeline.store.db.migrate import existing_store


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help="Default: 7373, or a free one if that is taken. 0 picks a free one.",
)
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    metavar="ADDRESS",
    help="Where to listen. Any but loopback needs REWARDLINE_TOKEN.",
)
def view(port: int | None, host: str) -> None:
    """Follow runs in a browser: curves, rollouts, and each score's evidence. It needs only the store."""
    from rewardline._pipeline.viewer.guard import is_loopback
    from rewardline._pipeline.viewer.server import Viewer

    with closing(existing_store()) as database:
        viewer = Viewer(Settings.from_environment().database_url, host, port)
    click.echo(f"viewer: {viewer.address}\nstore:  {database}\nCtrl-C stops it")
    if is_loopback(host) and os.environ.get("REWARDLINE_TOKEN"):
        click.echo(
            "on loopback it does not ask for REWARDLINE_TOKEN, so anyone on this machine can use it", err=True
        )
    # uvicorn drains, and then raises the signal again.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with suppress(KeyboardInterrupt):
        viewer.serve()
