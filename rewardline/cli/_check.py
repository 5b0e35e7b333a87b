"""Commands that help to write a configuration."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from rewardline._pipeline.common.processes import how_it_ended
from rewardline._pipeline.common.worker_kinds import AGGREGATOR_QUEUE, RULES_QUEUE
from rewardline._pipeline.config.lint import traps
from rewardline._pipeline.config.loading import load_config
from rewardline._pipeline.config.recipes import RECIPES, recipe_text
from rewardline._pipeline.embedded.services import queues_of, worker_command
from rewardline.cli._terminal import config_option, shown


@click.command()
@config_option
def check(config_path: Path) -> None:
    """Validate the configuration, warn of traps, and try each endpoint, model and function once.

    Exit code 0: all work, warnings or not. 2: something does not.
    """
    config = load_config(config_path)
    click.echo(f"ok: {config_path} is valid; rubrics: {', '.join(config.sections.rubrics)}")
    for trap in traps(config):
        click.echo(f"warning: {trap}")
    # The rules worker also tries the functions that no rubric uses.
    queues = dict.fromkeys([RULES_QUEUE] * bool(config.sections.functions) + queues_of(config))
    sound = [_try_worker(queue, config_path) for queue in queues if queue != AGGREGATOR_QUEUE]
    sys.exit(0 if all(sound) else 2)


@click.command()
@click.argument("name", type=click.Choice(RECIPES))
def recipe(name: str) -> None:
    """Print a recipe as a configuration file to edit. To use it as it is, pass --config recipe:NAME."""
    click.echo(recipe_text(name), nl=False)


def _try_worker(queue: str, config_path: Path) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report"
        command = worker_command(queue, f"--config={config_path}", f"--status={report}", "--trial")
        code = subprocess.run(command, check=False).returncode
        if code:
            if not report.exists():  # otherwise it has said why
                click.echo(f"error: the {queue} worker ended with {how_it_ended(code)}", err=True)
            return False
        findings = json.loads(report.read_bytes())
    for key, found, works in findings:
        click.echo(
            shown(f"ok: {key}: {found}" if works else f"error: {config_path}: {key}: {found}"), err=not works
        )
    return all(works for _, _, works in findings)
