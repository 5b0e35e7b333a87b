"""Runs a pytest or unittest file with pytest, in the tests' process. Its `solution` is a stand-in."""

import builtins
import sys
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from rewardline._workers.code.inside.asserts import AssertSession
from rewardline._workers.code.inside.statements import TESTS_FILE

_OPTIONS = "-q -c /dev/null --rootdir=. --confcutdir=. --noconftest --capture=sys --assert=plain --tb=no"
_UNWANTED = ["cacheprovider", "faulthandler", "unraisableexception", "threadexception", "junitxml", "doctest"]
_BUILT_IN = dict(vars(builtins))


def run(session: AssertSession) -> None:
    # Many files use the solution's names without importing them.
    lent = {name: each for name, each in session.names.items() if name not in _BUILT_IN}
    vars(builtins).update(lent)
    session.link.forwards_prints = True
    Path(TESTS_FILE).write_text(session.tests["source"], "utf-8")
    plugin = PytestPlugin(session)
    try:
        code = pytest.main([*_OPTIONS.split(), *(f"-pno:{each}" for each in _UNWANTED), TESTS_FILE], [plugin])
    finally:
        sys.modules.pop(TESTS_FILE.removesuffix(".py"), None)
        for name in lent:
            delattr(builtins, name)
    if not plugin.has_offered:
        error = plugin.errors[0] if plugin.errors else None
        session.refuse(session.verdict(error) if error else ["invalid", f"pytest ended with {code!r}"])


class PytestPlugin:
    def __init__(self, session: AssertSession) -> None:
        self._session = session
        self.has_offered = self._was_skipped = False
        self.errors: list[BaseException] = []

    def pytest_exception_interact(self, call: Any) -> None:
        if call.when == "collect":
            self.errors.append(call.excinfo.value.__cause__ or call.excinfo.value)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> Any:
        report = (yield).get_result()
        if report.skipped and (call.when == "setup" or hasattr(report, "wasxfail")):
            self._was_skipped = True
        elif not report.passed:
            self.errors.append(call.excinfo.value if call.excinfo else AssertionError())

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed and not self.errors:  # a subtest's
            self.errors.append(AssertionError())

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        if not (self.errors or session.testsfailed):
            self.has_offered = True
            self._session.offer([partial(self._run, item) for item in session.items], are_independent=True)
        return True

    def _run(self, item: Any) -> list[Any]:
        self.errors, self._was_skipped = [], False
        self._session.note_classes(vars(item.module))
        item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        verdict = self._session.verdict(self.errors[0] if self.errors else None, f"{item.name}:")
        return ["skipped"] if self._was_skipped and verdict == ["passed"] else verdict
