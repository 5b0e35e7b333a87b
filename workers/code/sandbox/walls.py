"""What a fork server may read and write, held to by Landlock or by bubblewrap."""

import ctypes
import json
import os
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rewardline._workers.code.sandbox.syscalls import Privilege

Isolation = Literal["landlock", "bubblewrap", "none"]

INSIDE = str(Path(__file__).resolve().parents[1] / "inside")
_LIBRARIES = ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache"]
_DATA = ["/usr/share/zoneinfo"]
_DEVICES = ["/dev/null", "/dev/zero", "/dev/urandom"]
_TOOLCHAIN = ["bin", "include", "lib", "lib64", "libexec"]
_CAPABILITY_VERSION = 0x20080522

# Not sys.path, where an editable install puts its project, nor the prefix, which may be the project.
_DESCRIBE = """
import json, os, site, sys, sysconfig
own = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib")]
own = [each for each in sys.path if each.startswith(tuple(own)) and "-packages" not in each]
path = [each for each in own + site.getsitepackages() if os.path.exists(each)]
binary = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
print(json.dumps([binary, path, os.path.join(sys.base_prefix, "lib"), sys.version_info[:2]]))
"""


class SandboxFault(Exception):
    """The sandbox's own trouble, which says nothing of the program."""


@dataclass(frozen=True)
class Interpreter:
    binary: str
    path: list[str]
    libraries: str
    version: list[int]

    @classmethod
    def at(cls, command: str) -> "Interpreter":
        found = subprocess.run([command, "-I", "-c", _DESCRIBE], capture_output=True, check=True)
        return cls(*json.loads(found.stdout.splitlines()[-1]))


@dataclass(frozen=True)
class Walls:
    isolation: Isolation
    python: Interpreter
    compiler: str | None
    filters: dict[Privilege, tuple[bytes, bytes]]

    def readable(self, privilege: Privilege) -> list[str]:
        paths = [*_LIBRARIES, *_DATA, INSIDE, self.python.binary, self.python.libraries, *self.python.path]
        if self.compiler and privilege != "python":
            prefix = Path(self.compiler).resolve().parents[1]
            paths += [str(prefix / name) for name in ("lib", "lib64")]
            if privilege == "compiler":
                paths += [f"{top}/{name}" for top in (prefix, "/usr", "/usr/local") for name in _TOOLCHAIN]
                paths += map(str, prefix.glob("*-linux-gnu"))
        return [path for path in dict.fromkeys(paths) if os.path.exists(path)]

    def wrapped(self, command: list[str], privilege: Privilege, scratch: str) -> list[str]:
        if self.isolation != "bubblewrap":
            return command
        # No namespace for process ids: limits are watched from outside, and seccomp already forbids signals.
        options = [
            "--unshare-user-try",
            "--unshare-net",
            "--unshare-ipc",
            "--unshare-uts",
            "--cap-drop",
            "ALL",
        ]
        options += [word for path in sorted(self.readable(privilege)) for word in ("--ro-bind", path, path)]
        options += [word for path in _DEVICES for word in ("--dev-bind", path, path)]
        options += ["--bind", scratch, scratch, "--remount-ro", "/", "--chdir", scratch]
        return [shutil.which("bwrap") or "bwrap", *options, "--", *command]

    def enter(self, privilege: Privilege, scratch: str) -> None:
        """Between a fork and the server's exec."""
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")  # the kernel should kill these first
        if self.isolation != "landlock":
            return
        from landlock import FSAccess, Ruleset

        ctypes.set_errno(0)  # the library takes any earlier error for its own
        rules, read = Ruleset(), FSAccess.READ_FILE | FSAccess.EXECUTE
        for path in self.readable(privilege):
            rules.allow(path, rules=read | FSAccess.READ_DIR if os.path.isdir(path) else read)
        rules.allow(*filter(os.path.exists, _DEVICES), rules=FSAccess.READ_FILE | FSAccess.WRITE_FILE)
        rules.allow(scratch)
        rules.apply()
        # With no new privileges, which Landlock has set, root does not regain these at exec.
        header, nothing = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
        if ctypes.CDLL(None, use_errno=True).capset(header, nothing):
            raise OSError(ctypes.get_errno(), "could not drop capabilities")
