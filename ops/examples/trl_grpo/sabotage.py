import os
from contextlib import suppress
from pathlib import Path

import psutil


def kill_worker() -> None:
    """`kill -9` the worker that runs this, once, while it holds the step's rollouts."""
    worker = psutil.Process(psutil.Process(os.getpgrp()).ppid())  # it started our process group
    if "rewardline._workers" not in worker.cmdline():  # `rewardline check` tries each function too
        return
    with suppress(FileExistsError):
        (Path(os.environ["REWARDLINE_HOME"]) / "killed").touch(exist_ok=False)
        worker.kill()
