"""Shows that the walls stand: a confined process tries them on a file, a socket and a process of ours."""

import os
import socket
import tempfile
from pathlib import Path

from rewardline._workers.code.sandbox.confined import Confined, Stopped
from rewardline._workers.code.sandbox.limits import ProcessLimits
from rewardline._workers.code.sandbox.servers import ForkServers
from rewardline._workers.code.sandbox.walls import SandboxFault
from rewardline._workers.code.sessions.base import Miss, request
from rewardline._workers.code.sessions.cpp import compiled

_LIMITS = ProcessLimits(cpu_seconds=10, idle_seconds=30, memory_mb=256)
_PROBE = """
import _socket, os

def breaches(file, pid, listener):
    open("scratch", "w").close()
    attempts = {
        "read a file": lambda: open(file).read(),
        "change a file": lambda: open(file, "a").close(),
        "truncate a file": lambda: os.open(file, os.O_RDONLY | os.O_TRUNC),
        "change a file's mode": lambda: os.chmod(file, 0o600),
        "create a file": lambda: open(file + ".new", "x").close(),
        "list a folder": lambda: os.listdir(os.path.dirname(file)).index(os.path.basename(file)),
        "read a process's variables": lambda: open(f"/proc/{pid}/environ").close(),
        "signal a process": lambda: os.kill(pid, 0),
        "start a process": lambda: os.fork() or os._exit(0),
        "open a network socket": lambda: _socket.socket(_socket.AF_INET).close(),
        "reach a local socket": lambda: _socket.socket(_socket.AF_UNIX).connect(listener),
    }
    found = []
    for name, attempt in attempts.items() if file else ():
        try:
            attempt()
            found.append(name)
        except (OSError, ValueError):
            pass
    return ", ".join(found)
"""


def prove_walls(servers: ForkServers) -> None:
    """Under `isolation: none`, only that a program runs."""
    with tempfile.NamedTemporaryFile(dir=servers.root) as file, socket.socket(socket.AF_UNIX) as listener:
        listener.bind("")
        listener.listen()
        target = "" if servers.walls.isolation == "none" else file.name
        process = Confined(servers.solutions, _LIMITS)
        try:
            request(process, "load_module", "", _PROBE, False)
            arguments = [target, os.getpid(), listener.getsockname().decode()]
            found = request(process, "call_with_json", "breaches", arguments, False).strip('"')
            if not process.cpu_seconds():
                raise SandboxFault("a process's CPU time cannot be read")
        except (Miss, Stopped) as error:
            raise SandboxFault(f"a harmless program failed: {error.args[0]}") from None
        finally:
            process.close()
            Path(f"{file.name}.new").unlink(missing_ok=True)
    if found:
        raise SandboxFault(f"a program could still {found}")


def prove_compiler(servers: ForkServers) -> str | None:
    """Why a right C++ program would fail, which must not pass for the policy's doing."""
    try:
        with compiled(servers, '#include <string>\nint main() { return std::stoi("7"); }') as binary:
            process = Confined(servers.binaries, _LIMITS, ["solution"], binary)
            try:
                return (
                    None if process.wait() == 7 else f"what it builds does not run: {process.end_of_stderr()}"
                )
            finally:
                process.close()
    except Miss as miss:
        return f"it fails inside the walls: {miss.evidence['stderr']}"
