"""Our end of a fork server: a warm interpreter inside the walls, with one child at a time."""

import json
import os
import socket
import subprocess
import tempfile
from functools import partial
from typing import Any

from rewardline._workers.code.sandbox.syscalls import Privilege
from rewardline._workers.code.sandbox.walls import INSIDE, SandboxFault, Walls

ANSWER_SECONDS = 120

# The packages above `inside` are stood in for, since the interpreter may lack them.
_START = """
import json, sys, types
settings = json.loads(sys.argv.pop())
parts = settings["package"].split(".")
for count in range(1, len(parts) + 1):
    name = ".".join(parts[:count])
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [settings["inside"]]
__import__(name + ".server", fromlist=["serve"]).serve(settings)
"""
_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "PYTHONWARNINGS": "ignore",
    "LC_ALL": "C.UTF-8",
    "TZ": "UTC",
    "MALLOC_ARENA_MAX": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "LD_BIND_NOW": "1",  # or each child would look up the same symbols again
}


class ForkServer:
    def __init__(self, walls: Walls, privilege: Privilege, role: str, root: str) -> None:
        """`role` is the module of `inside` that its children serve, unless they execute a command."""
        self.scratch = tempfile.mkdtemp(dir=root)
        settings = {
            "package": "rewardline._workers.code.inside",
            "inside": INSIDE,
            "role": role,
            "path": walls.python.path,
            "filters": [each.hex() for each in walls.filters.get(privilege, (b"", b""))],
        }
        command = [walls.python.binary, "-S", "-s", "-B", "-P", "-c", _START, json.dumps(settings)]
        tools = os.path.dirname(walls.compiler or "/bin/")
        places = {"HOME": self.scratch, "TMPDIR": self.scratch, "PATH": f"{tools}:/usr/bin"}
        self.socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.socket.settimeout(ANSWER_SECONDS)
        self._errors = os.memfd_create("errors")
        with theirs:
            try:
                self._process = subprocess.Popen(
                    walls.wrapped(command, privilege, self.scratch),
                    stdin=theirs.fileno(),
                    stdout=self._errors,
                    stderr=self._errors,
                    cwd=self.scratch,
                    env=_ENVIRONMENT | places,
                    preexec_fn=partial(walls.enter, privilege, self.scratch),
                )
            except (OSError, subprocess.SubprocessError) as error:
                raise SandboxFault(f"{walls.isolation} could not be set up: {error}") from None
        self.answer()

    def fork(self, request: dict[str, Any], descriptors: list[int]) -> int:
        socket.send_fds(self.socket, [json.dumps(request).encode()], descriptors)
        return int(self.answer())

    def answer(self) -> Any:
        if message := self.socket.recv(256):
            return json.loads(message)
        last_words = os.pread(self._errors, 2**16, 0).decode(errors="replace").strip().rpartition("\n")[2]
        raise SandboxFault(f"the fork server ended: {last_words or 'it was killed'}")
