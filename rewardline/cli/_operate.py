"""Commands that run or upgrade the service."""

import os
import signal
import socket
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import click

from rewardline._pipeline.broker.dispatch import is_embedded
from rewardline._pipeline.common.errors import ConfigError
from rewardline._pipeline.common.settings import Settings
from rewardline._pipeline.common.worker_kinds import WORKER_KINDS, gpu_queue
from rewardline._pipeline.config.file import Config
from rewardline._pipeline.config.loading import load_config
from rewardline._pipeline.embedded.home import Home, StackPlan
from rewardline._pipeline.embedded.membership import Membership
from rewardline._pipeline.embedded.services import worker_command
from rewardline._pipeline.store.db.connection import Database
from rewardline._pipeline.store.db.migrate import REVISION, open_store
from rewardline._pipeline.store.db.migrate import migrate as migrate_store
from rewardline.cli._terminal import config_option


@click.command()
@config_option
@click.option(
    "--flower-port",
    type=click.IntRange(0, 65535),
    default=5555,
    show_default=True,
    metavar="PORT",
    help="0 picks a free one.",
)
@click.option(
    "--viewer-port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help="Default: 7373, or a free one if that is taken.",
)
def up(config_path: Path, flower_port: int, viewer_port: int | None) -> None:
    """Keep a whole stack running on this machine, with the viewer and Flower."""
    from rewardline._pipeline.viewer.server import Viewer

    config, settings = load_config(config_path), Settings.from_environment()
    database = open_store(settings.database_url)
    viewer = Viewer(settings.database_url, port=viewer_port)
    viewer.serve_in_background()
    membership = Membership(config, settings, flower_port)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            joined_midway = membership.home.is_running()
            plan = membership.join_when_ready()
            if joined_midway:
                click.echo("joined the stack that was already running in this home")
            click.echo(f"workers: {', '.join(membership.enrolment.workers)}")
            click.echo(f"store:   {database}\nlogs:    {membership.home.logs}")
            click.echo(f"viewer:  {viewer.address}")
            click.echo(f"Flower:  {_flower(plan, joined_midway, membership.home)}")
            click.echo("ready; Ctrl-C stops it once its other clients are gone")
            while True:
                time.sleep(1)
                membership.join()
    finally:
        membership.leave()


def _flower(plan: StackPlan, joined_midway: bool, home: Home) -> str:
    if not plan.flower_url:
        if joined_midway:
            return "off, since a client started this stack without Redis; run `up` before the clients"
        return "off, since it needs Redis; get it with `apt install redis-server` or `brew install redis`"
    address = urlsplit(plan.flower_url)
    for _ in range(300):
        with suppress(OSError), socket.create_connection((address.hostname, address.port or 0), 1):
            return plan.flower_url
        time.sleep(0.1)
    return f"does not answer; see {home.logs / 'flower.log'}"


@click.command()
@config_option
@click.option("--kind", type=click.Choice(list(WORKER_KINDS)), required=True)
@click.option(
    "--model", metavar="NAME", help="For --kind gpu: which of the file's models, if it has several."
)
def worker(config_path: Path, kind: str, model: str | None) -> None:
    """Run one worker. Start as many as you like, anywhere."""
    config, settings = load_config(config_path), Settings.from_environment()
    if model and kind != "gpu":
        raise click.UsageError("--model is only for --kind gpu")
    queue = gpu_queue(_chosen_model(config, model)) if kind == "gpu" else kind
    settings = replace(settings, broker_url=redis_url(settings, "a worker"))
    command = worker_command(queue, f"--config={config_path}")
    os.execve(command[0], command, settings.environment())


def _chosen_model(config: Config, model: str | None) -> str:
    models = config.sections.models
    if not models:
        raise config.error(["models"], "a gpu worker needs a model")
    if model not in models and (model or len(models) > 1):
        raise config.error(["models"], f"--model should be one of {', '.join(models)}")
    return model or next(iter(models))


def redis_url(settings: Settings, needed_by: str) -> str:
    """The stated broker, or else that of the `up` in this home."""
    if settings.broker_url:
        return settings.broker_url
    home = Home(settings.home)
    if home.is_running() and not is_embedded(url := home.read_plan().broker_url):
        return url
    raise ConfigError(
        f"{needed_by} needs Redis: set REWARDLINE_BROKER_URL, or run `rewardline up` in this home first"
    )


@click.command()
def migrate() -> None:
    """Create the database's tables, or upgrade them to this version."""
    database = Database(Settings.from_environment().database_url)
    migrate_store(database)
    click.echo(f"database {database} is at schema {REVISION}")
