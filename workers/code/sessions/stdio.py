"""Tests that give a program standard input, and read its output."""

from pathlib import Path

from rewardline._pipeline.common.processes import how_it_ended
from rewardline._workers.code.formats.suites import StdioSuite, UnreadableTests
from rewardline._workers.code.sandbox.confined import Confined, Ended, Stopped
from rewardline._workers.code.sandbox.fork_server import ForkServer
from rewardline._workers.code.sandbox.limits import ProcessLimits
from rewardline._workers.code.sessions.base import Comparison, Miss, ProgramSession, request

_CHECKER_LIMITS = ProcessLimits(cpu_seconds=60, idle_seconds=10, memory_mb=2048)


def encoded(text: str) -> bytes:
    return text.encode(errors="replace")


class StdioSession(ProgramSession):
    def __init__(
        self, server: ForkServer, limits: ProcessLimits, suite: StdioSuite, accepts: Comparison
    ) -> None:
        self._server, self._limits, self._suite, self._accepts = server, limits, suite, accepts
        self.count = len(suite.inputs)

    def run(self, index: int, is_last: bool) -> bool:
        given = self._suite.inputs[index]
        # A judge's input ends its last line, and programs cut that character off.
        code = self._execute(encoded(given if given.endswith("\n") or not given else given + "\n"))
        assert self.process
        output = self.process.output().decode(errors="replace")
        if code:
            raise Miss(f"the program ended with {how_it_ended(code)}", {"got": output})
        if not self._accepts(given, self._suite.outputs[index], output):
            raise Miss("wrong answer", {"got": output or "(nothing)"})
        return True

    def describe(self, index: int) -> dict[str, str]:
        return {"input": self._suite.inputs[index], "expected": self._suite.outputs[index]}

    def _execute(self, stdin: bytes) -> int:
        raise NotImplementedError


class ScriptSession(StdioSession):
    has_pairs = True

    def __init__(
        self, server: ForkServer, limits: ProcessLimits, suite: StdioSuite, accepts: Comparison, program: str
    ) -> None:
        super().__init__(server, limits, suite, accepts)
        self._program = program

    def load(self) -> None:
        self.process = Confined(self._server, self._limits)
        request(self.process, "load_script", self._program, [])

    def _execute(self, stdin: bytes) -> int:
        assert self.process
        self.process.start_test(stdin)
        return _run_script(self.process)


def _run_script(process: Confined) -> int:
    try:
        code = request(process, "run_script")
    except Ended as ended:  # by os._exit, or a crash
        process.end_test()
        return ended.code
    if type(code) is not int or not 0 <= code <= 255:
        raise process.nonsense()
    return code


def checker_program(server: ForkServer, source: str) -> Comparison:
    """A data set's own checker, which is given three files and prints full marks or none."""

    def verdict(*texts: str) -> bool | None:
        names = ["input.txt", "correct_output.txt", "solution_output.txt"]
        for name, text in zip(names, texts, strict=True):
            Path(server.scratch, name).write_bytes(encoded(text))
        process = Confined(server, _CHECKER_LIMITS)
        try:
            request(process, "load_script", source, names)
            if _run_script(process):
                return None
            return float(process.output().split()[-1]) in (1, 100)
        except (Miss, Stopped, ValueError, IndexError):
            return None
        finally:
            process.close()

    def accepts(given: str, expected: str, output: str) -> bool:
        found = verdict(given, expected, output)
        if found is None and not verdict(given, expected, expected):
            raise UnreadableTests("their `generated_checker` does not accept even the expected output")
        return bool(found)

    return accepts
