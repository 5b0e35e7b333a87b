"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

from rewardline._pipeline.common.errors import RewardlineError
from rewardline.cli._terminal import err

BAR_SECONDS = 0.25
LOG_SECONDS = 30


@contextmanager
def progress(what: str, count: Callable[[], int], total: int | None = None) -> Iterator[None]:
    """A thread asks `count`, so the work inside may block. With no total, the bar is gone at the end."""
    ends = [TimeRemainingColumn()] if total else []
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), *ends)
    hidden = not (total or err.is_terminal)
    bar = Progress(
        "{task.description}",
        *columns,
        console=err,
        redirect_stdout=False,
        transient=not total,
        disable=hidden,
    )
    task = bar.add_task(what, total=total)
    over = threading.Event()

    def watch() -> None:
        done, took = 0, 0.0
        # Counting a long backlog must not take the database from the workers.
        while not over.wait(max(BAR_SECONDS if err.is_terminal else LOG_SECONDS, 20 * min(took, 1))):
            started = time.monotonic()
            with suppress(RewardlineError):  # the work itself reports a database that is away
                done = max(done, count())
            took = time.monotonic() - started
            bar.update(task, completed=done)
            if not err.is_terminal:
                err.print(f"{what}: {done} of {total}" if total else f"{what}: {done}")

    watcher = threading.Thread(target=watch, daemon=True)
    bar.start()
    watcher.start()
    try:
        yield
        over.set()
        watcher.join()
        bar.update(task, completed=total)
    finally:
        over.set()
        if not hidden:
            bar.stop()
