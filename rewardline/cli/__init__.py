"""The `rewardline` command. Its commands and flags are public; these modules are not."""

import gc
import io
import logging
import sys

import click

from rewardline._pipeline.common.errors import RewardlineError
from rewardline._pipeline.common.processes import without_garbage_collection

with without_garbage_collection():
    from rewardline.cli import (
        _allocate,
        _amend,
        _calibrate,
        _check,
        _evaluate,
        _export,
        _flower,
        _init,
        _inspect,
        _metrics,
        _operate,
        _reload,
        _replay,
        _score,
        _serve,
        _try,
        _view,
    )
    from rewardline.cli._terminal import LogToTerminal, shown

    gc.freeze()  # or collections, the one at exit included, would walk all that they have made


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="rewardline")
def _commands() -> None:
    """Rewards and advantages for reinforcement learning on language models.

    \b
    REWARDLINE_HOME          the store, logs and locks; default ./.rewardline
    REWARDLINE_DATABASE_URL  default: SQLite in the home
    REWARDLINE_BROKER_URL    Redis; if unset, workers start on this machine as needed
    """


for _command in (
    _init.init,
    _score.score,
    _try.try_group,
    _calibrate.calibrate,
    _evaluate.evaluate,
    _evaluate.compare,
    _evaluate.report,
    _replay.replay,
    _export.export,
    _allocate.allocate,
    _check.check,
    _check.recipe,
    _operate.up,
    _operate.worker,
    _reload.reload,
    _operate.migrate,
    _serve.serve,
    _flower.flower,
    _metrics.metrics,
    _amend.retry,
    _amend.cancel,
    _amend.prune,
    _view.view,
    _inspect.status,
    _inspect.show,
):
    _commands.add_command(_command)


def main() -> None:
    logging.getLogger("rewardline").addHandler(LogToTerminal())
    try:
        _commands.main(prog_name="rewardline", standalone_mode=False)
    except RewardlineError as error:
        for line in str(error).split("\n"):
            click.echo(shown(f"error: {line}"), err=True)
        sys.exit(2)
    except click.ClickException as error:
        error.show(said := io.StringIO())
        click.echo(shown(said.getvalue()), err=True, nl=False)
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(130)
