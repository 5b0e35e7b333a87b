"""C++: compiled inside the walls, then run in a new process for each test."""

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rewardline._pipeline.common.processes import how_it_ended
from rewardline._workers.code.formats.suites import CppAssertSuite, StdioSuite
from rewardline._workers.code.sandbox.confined import Confined, Stopped
from rewardline._workers.code.sandbox.fork_server import ForkServer
from rewardline._workers.code.sandbox.limits import ProcessLimits
from rewardline._workers.code.sandbox.servers import ForkServers
from rewardline._workers.code.sandbox.walls import SandboxFault
from rewardline._workers.code.sessions.base import Comparison, Miss, ProgramSession
from rewardline._workers.code.sessions.stdio import StdioSession, encoded

_COMPILER_LIMITS = ProcessLimits(cpu_seconds=30, idle_seconds=900, memory_mb=1024)
_COMMON_HEADERS = "stdlib.h stdio.h math.h algorithm vector string climits cstring iostream"
_OTHER_HEADERS = {
    "map": "map|multimap",
    "set": "set|multiset",
    "numeric": "accumulate|iota|gcd",
    "sstream": "[io]?stringstream",
    "queue": "queue|priority_queue",
    **{name: name for name in ("unordered_map", "unordered_set", "stack", "deque", "bitset")},
}
# It shows that the tests' `main` came to its end, which exit(0) does not.
_WRAPPER = """
extern "C" int __real_main(int, char**);
extern "C" int __wrap_main(int count, char** words) {
  int code = __real_main(count, words);
  fputs("%s", stdout);
  return code;
}
"""


@contextmanager
def compiled(servers: ForkServers, source: str, *options: str) -> Iterator[int]:
    """A descriptor of the binary."""
    server, compiler = servers.compilers, servers.walls.compiler
    assert compiler
    Path(server.scratch, "solution.cpp").write_bytes(encoded(source))
    command = [
        compiler,
        "-std=gnu++17",
        "-w",
        "-pthread",
        "-fmax-errors=1",
        "-fno-diagnostics-show-caret",
    ]
    process = Confined(server, _COMPILER_LIMITS, [*command, *options, "solution.cpp", "-o", "solution"])
    binary = os.memfd_create("solution")
    try:
        try:
            if process.wait():
                process.raise_if_disk_is_full()
                _raise_compile_error(process.end_of_stderr())
            os.write(binary, Path(server.scratch, "solution").read_bytes())
        except Stopped as stopped:
            raise SandboxFault(f"the compiler was stopped: {stopped}") from None
        finally:
            process.close()
        yield binary
    finally:
        os.close(binary)


def _raise_compile_error(errors: str) -> None:
    # The whole text, so that no #error of the program's can pass for it.
    killed = r"[\w+-]+: fatal error: Killed signal terminated program \w+\ncompilation terminated\."
    if trouble := re.fullmatch(killed, errors):
        raise SandboxFault(f"the compiler failed: {trouble[0]}")
    raise Miss("compile error", {"stderr": errors})


class BinarySession(StdioSession):
    def __init__(
        self, server: ForkServer, limits: ProcessLimits, suite: StdioSuite, accepts: Comparison, binary: int
    ) -> None:
        super().__init__(server, limits, suite, accepts)
        self._binary = binary

    def _execute(self, stdin: bytes) -> int:
        self.process = Confined(self._server, self._limits, ["solution"], self._binary, stdin)
        code = self.process.wait()
        self.process.end_test()
        return code


def with_asserts(program: str, suite: CppAssertSuite) -> tuple[str, str]:
    """The whole source, and what it prints last if the asserts pass."""
    mark = secrets.token_hex(16)
    needed = [
        name for name, uses in _OTHER_HEADERS.items() if re.search(rf"\b(?:{uses})\b", program + suite.source)
    ]
    headers = "".join(f"#include <{name}>\n" for name in [*_COMMON_HEADERS.split(), *needed])
    # A macro of the program's must not rewrite the tests.
    macros = re.findall(r"define\s+(\w+)", program.replace("\\\n", ""))
    undone = "".join(
        f"#undef {name}\n"
        for name in ["main", "NDEBUG", *macros]
        if name not in suite.prompt or name == "main"
    )
    parts = [
        headers,
        _WRAPPER % mark,
        "#define main solution_main",
        program,
        "",
        undone,
        "#include <cassert>",
    ]
    return "\n".join([*parts, suite.source]), mark


class CppAssertsSession(ProgramSession):
    def __init__(self, server: ForkServer, limits: ProcessLimits, binary: int, mark: str) -> None:
        self._server, self._limits, self._binary, self._mark = server, limits, binary, mark

    def run(self, index: int, is_last: bool) -> bool:
        self.process = Confined(self._server, self._limits, ["solution"], self._binary)
        code = self.process.wait()
        self.process.end_test()
        if code:
            is_assert = "Assertion" in self.process.end_of_stderr()
            raise Miss("wrong answer" if is_assert else f"the program ended with {how_it_ended(code)}")
        if self._mark.encode() not in self.process.output():
            raise Miss("the program ended before its tests did")
        return True
