"""The fork server. It passes descriptors on unread, so a child inherits no test and no earlier program."""

import ctypes
import gc
import json
import os
import resource
import signal
import site
import socket
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any, NoReturn

from rewardline._workers.code.inside.channel import MessageChannel

CHANNEL = 3
"""A child's descriptors are its three streams, this, and what else it was sent."""
PR_SET_SECCOMP, SECCOMP_MODE_FILTER, INSTRUCTION_BYTES = 22, 2, 8
FIRST_SPARE_DESCRIPTOR = 16

_libc = ctypes.PyDLL(None, use_errno=True)


class FilterProgram(ctypes.Structure):
    _fields_ = [("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p)]


def serve(settings: dict[str, Any]) -> None:
    sys.path[:] = settings["path"]
    site.setquit()
    sys.set_int_max_str_digits(0)
    sys.setrecursionlimit(100_000)
    role = settings["role"] and import_module(f"{__package__}.{settings['role']}")
    for_server, for_child = (_filter_loader(bytes.fromhex(each)) for each in settings["filters"])
    for_server()
    # libc's own fork: this process has one thread, and Python's hooks would cost more than a quick test.
    fork = _libc.fork
    runner = socket.socket(fileno=os.dup2(0, FIRST_SPARE_DESCRIPTOR))
    if hasattr(role, "warm_up"):
        role.warm_up()
    gc.collect()
    gc.freeze()  # or a child's collections would copy every page
    # A child could reopen our streams through /proc, and leave notes there for later programs.
    os.dup2(nothing := os.open(os.devnull, os.O_RDWR), 0)
    os.dup2(nothing, 1)
    os.dup2(nothing, 2)
    runner.send(b"[]")
    while True:
        message, descriptors, _, _ = socket.recv_fds(runner, 2**16, 8)
        if not message:
            return
        request = json.loads(message)
        limits = [(kind, _within_hard_limit(kind, *wanted)) for kind, *wanted in request["limits"]]
        if not (pid := fork()):
            try:
                for place, descriptor in enumerate(descriptors):
                    os.dup2(descriptor, place)
                os.closerange(len(descriptors), FIRST_SPARE_DESCRIPTOR + 1)
                for kind, limit in limits:
                    resource.setrlimit(kind, limit)
                for_child()
                if request["command"]:
                    _execute(request["command"], has_binary=len(descriptors) > CHANNEL + 1)
                os.write(CHANNEL, b"\0")
                role.serve(MessageChannel(CHANNEL))
            except BaseException as error:
                os.write(2, f"{type(error).__name__}: {error}\n".encode(errors="replace"))
            finally:
                os._exit(1)
        if pid < 0:
            raise OSError(ctypes.get_errno(), "could not fork")
        for descriptor in descriptors:
            os.close(descriptor)
        runner.send(b"%d" % pid)
        _, status, usage = os.wait4(pid, 0)
        code, seconds = os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime
        runner.send(b"[%d,%f,%d]" % (code, seconds, usage.ru_maxrss * 1024))


def _filter_loader(instructions: bytes) -> Callable[[], None]:
    program = FilterProgram(len(instructions) // INSTRUCTION_BYTES, instructions)
    prctl, arguments = (
        _libc.prctl,
        [PR_SET_SECCOMP, ctypes.c_ulong(SECCOMP_MODE_FILTER), ctypes.byref(program)],
    )

    def load() -> None:
        if instructions and prctl(*arguments):
            raise OSError(ctypes.get_errno(), "the seccomp filter was refused")

    return load


def _within_hard_limit(kind: int, soft: int, hard: int) -> tuple[int, int]:
    most = resource.getrlimit(kind)[1]
    if most == resource.RLIM_INFINITY:
        return soft, hard
    return min(soft, most), most if hard == resource.RLIM_INFINITY else min(hard, most)


def _execute(command: list[str], has_binary: bool) -> NoReturn:
    """The byte on the channel says that the walls stand. The binary's copy of it closes at its exit."""
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    if has_binary:
        os.set_inheritable(CHANNEL + 1, False)
    os.write(CHANNEL, b"\0")
    os.execve(CHANNEL + 1 if has_binary else command[0], command, os.environ)
