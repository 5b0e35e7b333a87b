"""Tests that give a function JSON arguments."""

import json

from rewardline._workers.code.compare import same_value
from rewardline._workers.code.formats.suites import CallSuite
from rewardline._workers.code.sandbox.confined import Confined
from rewardline._workers.code.sandbox.fork_server import ForkServer
from rewardline._workers.code.sandbox.limits import ProcessLimits
from rewardline._workers.code.sessions.base import Comparison, Miss, ProgramSession, request


class CallSession(ProgramSession):
    has_pairs = True

    def __init__(
        self,
        server: ForkServer,
        limits: ProcessLimits,
        suite: CallSuite,
        checker: Comparison | None,
        program: str,
    ) -> None:
        self._server, self._limits, self._suite = server, limits, suite
        self._checker, self._program = checker, program
        self.count = len(suite.inputs)
        self._may_be_wrapped = suite.is_apps and all(
            isinstance(each, list) and len(each) == 1 for each in suite.outputs
        )

    def load(self) -> None:
        self.process = Confined(self._server, self._limits)
        request(self.process, "load_module", "", self._program, True)

    def run(self, index: int, is_last: bool) -> bool:
        assert self.process
        arguments, expected = self._suite.inputs[index], self._suite.outputs[index]
        self.process.start_test()
        text = request(self.process, "call_with_json", self._suite.entry, arguments, self._suite.is_apps)
        try:
            got = json.loads(text)
        except (TypeError, ValueError, RecursionError):
            raise Miss("the program's answer is not readable data") from None
        if self._checker:
            passed = self._checker(arguments, expected, got)
        else:
            passed = same_value(expected, got) or (self._may_be_wrapped and same_value(expected[0], got))
        if not passed:
            raise Miss("wrong answer", {"got": str(text)})
        return True

    def describe(self, index: int) -> dict[str, str]:
        arguments, expected = self._suite.inputs[index], self._suite.outputs[index]
        return {"input": json.dumps(arguments)[1:-1], "expected": json.dumps(expected)}
