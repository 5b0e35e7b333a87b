"""Runs a program as `python program.py` would, on real streams, and can do so again."""

import atexit
import fcntl
import gc
import io
import marshal
import os
import random
import sys
import threading
import traceback
from contextlib import suppress
from types import ModuleType
from typing import Any

from rewardline._workers.code.inside.prelude import CONTEST_NAMES

FILE_NAME = "solution.py"
_FRAMES_SHOWN = 4


def print_error(error: BaseException) -> None:
    frames = [
        each for each in traceback.walk_tb(error.__traceback__) if each[0].f_code.co_filename == FILE_NAME
    ]
    lines = [f"  line {line}, in {frame.f_code.co_name}\n" for frame, line in frames[-_FRAMES_SHOWN:]]
    with suppress(OSError):
        os.write(2, "".join([*lines, described(error), "\n"]).encode(errors="replace"))


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:2000].removesuffix(": ")


class Script:
    def __init__(self, source: str, arguments: list[str]) -> None:
        # Each run gets a copy: code that has run before is faster, at times linear and not quadratic.
        self._code = marshal.dumps(compile(source, FILE_NAME, "exec", dont_inherit=True))
        self._arguments, self._may_use_random = arguments, "random" in source
        # A program may close its streams.
        self._streams = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, 32) for descriptor in range(3)]

    def run(self) -> int:
        """Its exit code."""
        for place, descriptor in enumerate(self._streams):
            os.dup2(descriptor, place)
        vars(sys).update(stdin=_stream(0, "r"), stdout=_stream(1, "w"), stderr=_stream(2, "w"))
        vars(sys).update(__stdin__=sys.stdin, __stdout__=sys.stdout, __stderr__=sys.stderr)
        sys.argv = [FILE_NAME, *self._arguments]
        if self._may_use_random:
            random.seed(0)
        module = sys.modules["__main__"] = ModuleType("__main__")
        vars(module).update(__builtins__=CONTEST_NAMES, __file__=FILE_NAME)
        code = self._execute(vars(module))
        for stop_thread_pool in reversed(getattr(threading, "_threading_atexits", [])):
            stop_thread_pool()
        while running := [each for each in threading.enumerate()[1:] if not each.daemon and each.is_alive()]:
            running[0].join()
        atexit._run_exitfuncs()
        files = [each for each in vars(module).values() if isinstance(each, io._io._IOBase)]  # type: ignore[attr-defined]
        for file in (sys.stdout, sys.__stdout__, sys.stderr, *files):
            with suppress(ValueError, AttributeError, OSError):
                file.flush()  # type: ignore[union-attr]
        # What the program wrapped around its streams is closed here, and not during the next test.
        vars(sys).update(stdin=None, stdout=None)
        del sys.modules["__main__"], module, files, file
        gc.collect()
        return code

    def close(self) -> None:
        for descriptor in self._streams:
            os.close(descriptor)

    def _execute(self, namespace: dict[str, Any]) -> int:
        try:
            exec(marshal.loads(self._code), namespace)
        except SystemExit as stop:
            if stop.code is None or isinstance(stop.code, int):
                return (stop.code or 0) & 0xFF
            print_error(stop)
            return 1
        except BaseException as error:
            print_error(error)
            return 1
        return 0


def _stream(descriptor: int, mode: str) -> Any:
    raw = io.FileIO(descriptor, mode, closefd=False)
    buffered = io.BufferedReader(raw) if mode == "r" else io.BufferedWriter(raw)
    return io.TextIOWrapper(buffered, "utf-8", "surrogateescape", "\n")
