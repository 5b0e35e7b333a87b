"""The command that changes running workers."""

from contextlib import closing
from pathlib import Path

import click

from rewardline._pipeline.client.reload import reload_workers
from rewardline._pipeline.common.settings import Settings
from rewardline._pipeline.config.loading import load_config
from rewardline._pipeline.store.db.migrate import existing_store
from rewardline.cli._terminal import config_option, shown


@click.command()
@config_option
def reload(config_path: Path) -> None:
    """Have running workers take up the file's functions, endpoints and keys as they are now.

    No work is lost. Clients keep their rubrics. Exit code 2: the workers go on as they were.
    """
    config = load_config(config_path)
    with closing(existing_store()) as database:
        said = reload_workers(config, Settings.from_environment(), database)
    if not said:
        said = ["the workers already have these functions, endpoints and keys"]
        if config.sections.functions:
            said.append(
                "if you changed a function's data or a library, edit its file too; a comment is enough"
            )
    for line in said:
        click.echo(shown(line))
