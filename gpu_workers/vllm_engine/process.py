"""One run of vLLM's server, and what its log says of why it ended."""

import logging
import re
import subprocess
import threading
from collections import deque
from collections.abc import Sequence

from rewardline._pipeline.common.processes import ManagedProcess, how_it_ended

log = logging.getLogger("rewardline")

HAND_OVER_TIMEOUT = 120.0
KEPT_LOG_LINES = 500

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_ERROR = re.compile(r"\b(?:\w*(?:Error|Exception)|error): \S.*|(?<=Value error, ).*?(?= \[type=|$)")
_HARMLESS = re.compile(r"\b(?:DEBUG|INFO|WARNING) \d\d-\d\d ")  # some of these quote an error
_CONSEQUENCE = re.compile(r"root cause|initialization failed|EngineDeadError|CancelledError", re.IGNORECASE)


class VllmProcess:
    """One run of the server, with the processes that it starts and the end of their log."""

    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        self._child = ManagedProcess(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
        )
        self._lines: deque[str] = deque(maxlen=KEPT_LOG_LINES)
        self._reader = threading.Thread(target=self._read_log, name="vllm-log", daemon=True)
        self._reader.start()

    def has_ended(self) -> bool:
        return self._child.process.poll() is not None

    def end(self) -> str:
        """Kill whatever is left, and return the likeliest reason why it had failed."""
        had_ended = self.has_ended()
        code = self._child.kill()
        # The engine, which holds the GPU's memory, is a grandchild. Its end closes the log.
        self._reader.join(HAND_OVER_TIMEOUT)
        return telling_error(list(self._lines)) or (how_it_ended(code) if had_ended else "it does not answer")

    def _read_log(self) -> None:
        assert self._child.process.stdout
        with self._child.process.stdout as output:
            for line in output:
                self._lines.append(_COLOUR.sub("", line).rstrip())
                log.debug("vLLM: %s", self._lines[-1])


def telling_error(lines: Sequence[str]) -> str | None:
    """The last error that is more than a report of another process's error."""
    suspects = [line for line in lines if not _HARMLESS.search(line)]
    errors = [found[0][:400] for line in suspects if (found := _ERROR.search(line))]
    causes = [error for error in errors if not _CONSEQUENCE.search(error)] or errors
    return causes[-1] if causes else None
