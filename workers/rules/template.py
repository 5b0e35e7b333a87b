"""The process from which a worker's rule children are forked, so that only it pays for the imports.

It runs no user's code and has one thread. Its standard input is a socket to the worker, and its
arguments are the types of the components that are in use.
"""

import gc
import os
import signal
import socket
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recvfds
from pathlib import Path
from typing import Any, cast


def serve_forks() -> tuple[int, int] | None:
    """Returns in each child, with its socket and its output. Here it returns when the worker is gone."""
    with socket.socket(fileno=os.dup(0)) as descriptors, Connection(os.dup(0)) as worker:
        while True:
            try:
                match worker.recv():
                    case ("fork", group):
                        calls, output = recvfds(descriptors, 2)
                        pid = os.fork()
                        with suppress(OSError):  # by both, so that neither can go on before it is done
                            os.setpgid(pid, group)
                        if not pid:
                            return calls, output
                        os.close(calls)
                        os.close(output)
                        worker.send(pid)
                    case ("kill", pid):
                        os.kill(pid, signal.SIGKILL)  # in case it has left its group
                        worker.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            except (EOFError, ConnectionError):
                return None


def warm_up(types: list[str]) -> None:
    from rewardline._pipeline.components.registry import built_in_types
    from rewardline._pipeline.rollouts.function_sources import FunctionSource

    for name in types:
        if getattr(kind := built_in_types().get(name), "imports_slowly", False):
            with suppress(Exception):  # a child will say why
                cast(Any, kind)(type=name).load(name, FunctionSource(Path()))


def main() -> None:
    # Slurm sends this to every process of a job, while the worker finishes what it holds.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    gc.disable()  # importing makes many objects and little garbage
    from rewardline._workers.rules import child

    warm_up(sys.argv[1:])
    gc.freeze()
    if not (forked := serve_forks()):
        os._exit(0)
    calls, output = forked
    for source, target in [(os.open(os.devnull, os.O_RDONLY), 0), (output, 1), (os.dup(output), 2)]:
        os.dup2(source, target)
        os.close(source)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.enable()
    if "numpy.random" in sys.modules:  # unlike `random`, it would repeat the same numbers in every child
        sys.modules["numpy.random"].seed()
    child.main(calls)


if __name__ == "__main__":
    main()
