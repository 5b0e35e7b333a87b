"""The command that writes a project to start from."""

import os
from importlib.resources import files
from pathlib import Path

import click

from rewardline._pipeline.common.errors import InputError

_FILES = "groups.jsonl --config rewards.yaml"
_SCORE = {f"rewardline score {_FILES}": "score the example groups"}
NEXT_STEPS = {
    "maths": _SCORE,
    "code": _SCORE,
    "judge": {
        f"rewardline score {_FILES} --dry-run": "see the questions, with no call",
        "rewardline check --config rewards.yaml": "once its `url` and `model` are your judge's",
        f"rewardline calibrate {_FILES} --labels label": "find the better prompt",
    },
    "agent": _SCORE,
}


@click.command()
@click.argument("template", default="maths", metavar="[TEMPLATE]")
def init(template: str) -> None:
    """Write a rewards.yaml and a groups.jsonl to start from, in this folder. It never overwrites a file.

    \b
    maths  checks a boxed answer; the default
    code   runs programs against their tests
    judge  has two prompts for an LLM judge, and labels to choose between them
    agent  scores each turn of an agent that uses tools

    Only `judge` needs a server or a key.
    """
    name = {"math": "maths"}.get(template.lower(), template.lower())
    if name not in NEXT_STEPS:
        raise InputError(f"there is no template '{template}'; choose from {', '.join(NEXT_STEPS)}")
    folder = files("rewardline") / "_templates" / name
    contents = dict(sorted((each.name, each.read_bytes()) for each in folder.iterdir() if each.is_file()))
    if taken := [each for each in contents if os.path.lexists(each)]:
        raise InputError(
            f"this folder already has {' and '.join(taken)}, so nothing was written; use an empty one"
        )
    _write_all_or_none(contents)
    click.echo(f"wrote {', '.join(contents)}\n\nNext:")
    for command, why in NEXT_STEPS[name].items():
        click.echo(f"  {command}  # {why}")


def _write_all_or_none(contents: dict[str, bytes]) -> None:
    made: list[Path] = []
    for name, content in contents.items():
        try:
            with open(name, "xb") as stream:
                made.append(Path(name))
                stream.write(content)
        except OSError as error:
            for path in made:
                path.unlink()
            raise InputError(f"{name}: {error.strerror}; nothing was written") from None
