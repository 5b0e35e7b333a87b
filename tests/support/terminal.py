"""The command with a terminal for its output."""

import os
import pty
import re
import subprocess
import sys
from contextlib import suppress


def on_a_terminal(command, folder, variables=os.environ):
    """The exit code, and the output as it was written."""
    ours, theirs = pty.openpty()
    path = os.pathsep.join([os.path.dirname(sys.executable), variables["PATH"]])
    variables = variables | {"PATH": path, "COLUMNS": "80", "TERM": "xterm"}
    streams = {"stdin": subprocess.DEVNULL, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen(command, env=variables, cwd=folder, **streams) as process:
        os.close(theirs)
        written = b""
        with suppress(OSError):  # how Linux says that the other end has closed
            while part := os.read(ours, 1 << 16):
                written += part
    os.close(ours)
    return process.returncode, written.decode()


def plain_lines(written):
    return [" ".join(line.split()) for line in re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", written).splitlines()]
