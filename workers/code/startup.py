"""Finds walls that hold on this machine."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args

from rewardline._pipeline.common.errors import first_line
from rewardline._pipeline.common.settings import Settings
from rewardline._pipeline.config.file import Config
from rewardline._workers.code.runner_process import RunnerProcess
from rewardline._workers.code.sandbox.syscalls import Privilege, seccomp_filters
from rewardline._workers.code.sandbox.walls import Interpreter, Isolation, SandboxFault, Walls

WAYS: tuple[Isolation, ...] = ("landlock", "bubblewrap")
_OPT_OUT = "To run programs with no walls, set `isolation: none`"


def proven_walls(config: Config, root: str) -> tuple[Walls, RunnerProcess]:
    """And the runner that proved them."""
    if sys.platform != "linux":
        raise config.error(["sandbox"], "a code worker needs Linux")
    python, compiler, problems = _interpreter(config), shutil.which("g++"), []
    wanted = config.sections.sandbox.isolation
    try:
        filters = {} if wanted == "none" else {each: seccomp_filters(each) for each in get_args(Privilege)}
    except (RuntimeError, OSError) as error:
        problem = f"needs libseccomp (Debian's libseccomp2): {first_line(error)}. {_OPT_OUT}"
        raise config.error(["sandbox", "isolation"], problem) from None
    for way in WAYS if wanted == "auto" else [wanted]:
        walls = Walls(way, python, compiler, filters)
        if way != "none":
            _require_users_files_hidden(config, walls, root)
        try:
            return walls, RunnerProcess(walls, root)
        except SandboxFault as fault:
            problems.append(f"With {way}, {fault}.")
    advice = (
        ""
        if wanted == "none"
        else f" Use Linux 5.13 or later with Landlock, or install bubblewrap. {_OPT_OUT}"
    )
    raise config.error(
        ["sandbox", "isolation"], f"programs cannot be confined here. {' '.join(problems)}{advice}"
    )


def _interpreter(config: Config) -> Interpreter:
    command = config.sections.sandbox.python or sys.executable
    if "/" in command:
        command = str(config.folder / Path(command).expanduser())
    try:
        python = Interpreter.at(command)
    except (OSError, ValueError, IndexError, subprocess.CalledProcessError) as error:
        raise config.error(
            ["sandbox", "python"], f"{command} does not run: {first_line(error)[:100]}"
        ) from None
    if python.version < [3, 11]:
        raise config.error(["sandbox", "python"], "should be Python 3.11 or later")
    return python


def _require_users_files_hidden(config: Config, walls: Walls, root: str) -> None:
    private = [config.folder, Settings.from_environment().home, Path(os.path.expanduser("~")), Path(root)]
    for readable in walls.readable("compiler"):
        for folder in private:
            if folder.resolve().is_relative_to(Path(readable).resolve()):
                raise config.error(["sandbox"], f"programs must read {readable}, so move {folder} out of it")
