"""Where a command's results go. A file is replaced whole or not at all."""

import json
import os
import secrets
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO

import click

from rewardline._pipeline.common.errors import RewardlineError
from rewardline._pipeline.rollouts.results import GroupResult

Fill = Callable[[BinaryIO], object]

out_option = click.option(
    "--out", type=Path, metavar="FILE", help="Where to write the results. Default: standard output."
)


class OutputFailed(RewardlineError):
    """The system refused to open or write the file."""


@contextmanager
def output(path: Path | None, inputs: Iterable[Path]) -> Iterator[Callable[[Fill], None]]:
    """Enter it before any work is done, so that a wrong path costs nothing."""
    if path is None or str(path) == "-":
        yield partial(_write, "standard output", sys.stdout.buffer)
        return
    name = f"--out {path}"
    with _named(name):
        # /dev/stdout may lead to a file, but that one is the shell's to replace or add to.
        device = path.exists() and (not path.is_file() or path.parent in (Path("/dev"), Path("/dev/fd")))
        if path.is_file() and any(each.exists() and path.samefile(each) for each in inputs):
            raise RewardlineError(f"{name}: would overwrite the input")
        stream = path.open("ab") if path.exists() else None
        if not device:
            TemporaryFile(dir=Path(os.path.realpath(path)).parent).close()
    try:
        yield partial(_write, name, stream) if stream and device else partial(_replace, name, path)
    finally:
        if stream:
            with suppress(OSError):  # only after a write that has failed, and said why
                stream.close()


def _replace(name: str, path: Path, fill: Fill) -> None:
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".rewardline-{secrets.token_hex(4)}.part")
    try:
        with _named(name):
            with draft.open("xb") as stream:
                if target.exists():
                    shutil.copymode(target, draft)
                _write(name, stream, fill)
                os.fsync(stream.fileno())
            draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _write(name: str, stream: BinaryIO, fill: Fill) -> None:
    with _named(name):
        fill(stream)
        stream.flush()


def spooled(fill: Fill) -> Fill:
    """Run `fill` now, into a temporary file. What it returns writes the same bytes, once."""
    with _named("a temporary file"), ExitStack() as on_error:
        spool = on_error.enter_context(TemporaryFile())
        fill(spool)
        spool.seek(0)
        on_error.pop_all()

    def copy(stream: BinaryIO) -> None:
        with spool:
            shutil.copyfileobj(spool, stream)

    return copy


def result_lines(results: Iterable[GroupResult], lines: Iterator[list[int]] | None = None) -> Fill:
    """`lines` says where each group's rollouts stood in an input that had one to a line."""

    def fill(stream: BinaryIO) -> None:
        for result in results:
            where = {"lines": found} if lines and (found := next(lines, None)) else {}
            # ASCII, so that no reader takes a character in an id or an error for the end of a line.
            stream.write(json.dumps(result.to_dict() | where).encode() + b"\n")

    return fill


@contextmanager
def _named(name: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # `| head` has seen enough, and click ends quietly
    except OSError as error:
        raise OutputFailed(f"{name}: {error.strerror}") from None
