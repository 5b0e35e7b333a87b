"""The tests' process. It holds the expected values and runs none of the solution's code.

It is sent tests, and then for each solution a socket to it. It answers with how many tests there are,
and runs those that it is asked for. An answer is `passed`, `skipped`, `failed` or `invalid`, and why.
"""

import ast
import builtins
import os
import random
import socket
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import CodeType, ModuleType
from typing import Any

from rewardline._workers.code.inside.channel import MessageChannel
from rewardline._workers.code.inside.prelude import ListNode, TreeNode
from rewardline._workers.code.inside.remote import CannotSend, SolutionLink, SolutionLost
from rewardline._workers.code.inside.script import described
from rewardline._workers.code.inside.statements import TESTS_FILE, split_into_tests

SHOWN = 400
_RUN_ON_SECONDS = 0.002


def serve(channel: MessageChannel) -> None:
    runner = socket.socket(fileno=channel.descriptor)
    while True:
        _, descriptors, _, _ = socket.recv_fds(runner, 1, 2)
        if not descriptors:  # then new tests follow
            tests = channel.receive()
            preamble = compile(tests["preamble"], "prompt.py", "exec", dont_inherit=True)
            run = import_module(f"{__package__}.pytest_files").run if tests["is_pytest"] else _prepared(tests)
            channel.send(["passed"])
            continue
        random.seed(0)
        session = AssertSession(channel, tests, SolutionLink(descriptors[0], descriptors[1], {}))
        if (failure := session.attempt(partial(session.bind_names, preamble))) == ["passed"]:
            run(session)
        else:
            session.refuse(failure)
        for descriptor in descriptors:
            os.close(descriptor)


class AssertSession:
    """The tests against one process of one solution."""

    def __init__(self, channel: MessageChannel, tests: dict[str, Any], link: SolutionLink) -> None:
        self.tests, self.link, self._channel = tests, link, channel
        module = sys.modules["__main__"] = ModuleType("__main__")
        self.names = vars(module)
        self.lacks_a_name = self._has_begun = False

    def bind_names(self, preamble: CodeType) -> None:
        """Helpers come from the prompt and the library, so that a solution cannot redefine them."""
        exec(preamble, self.names)
        for name, place in self.tests["library_names"].items():
            module, _, member = place.partition(":")
            self.names[name] = getattr(import_module(module), member) if member else import_module(module)
        self.names.update({"ListNode": ListNode, "TreeNode": TreeNode} | self.names)
        self.note_classes(self.names)
        wanted = self.tests["solution_names"]
        found = self.link.find(wanted)
        for name in wanted:
            self.names.pop(name, None)  # the prompt's stub
        self.lacks_a_name = len(found) < len(wanted)
        # Or Python's own function of that name would pass for the solution's.
        self.names.update(
            {name: partial(_undefined, name) for name in wanted if hasattr(builtins, name)} | found
        )
        solution = sys.modules["solution"] = ModuleType("solution")
        vars(solution).update(found, __getattr__=self._import)

    def _import(self, name: str) -> Any:
        if not name.startswith("__"):
            if found := self.link.find([name]):
                return found[name]
            self.lacks_a_name = True
        raise AttributeError(f"the program defines no `{name}`")

    def note_classes(self, names: dict[str, Any]) -> None:
        """Instances of the tests' own classes, such as nodes, travel as data."""
        own = {
            name: each
            for name, each in names.items()
            if type(each) is type
            and (each.__module__ == names["__name__"] or each in (ListNode, TreeNode))
            and name not in self.tests["solution_names"]
        }
        is_news = own.keys() - self.link.node_classes.keys() and self.link.node_classes
        self.link.node_classes.update(own)
        if is_news:
            self.link.find([])

    def attempt(self, action: Callable[[], object]) -> list[Any]:
        self.link.last_call = None
        try:
            action()
            self.link.write_changes()
        except BaseException as error:
            return self.verdict(error)
        return self.verdict(None)

    def verdict(self, error: BaseException | None, place: str = "") -> list[Any]:
        error = self.link.broken or error
        if error is None:
            return ["passed"]
        if isinstance(error, SolutionLost):
            return ["failed", error.args[0], {}]
        is_ours = not hasattr(error, "from_solution")
        if isinstance(error, CannotSend) or (is_ours and isinstance(error, ModuleNotFoundError)):
            return ["invalid", described(error)]
        if is_ours and not (self._has_begun or self.link.uses or self.lacks_a_name):
            return ["invalid", f"they fail before they use the solution: {described(error)}"]
        evidence = self._evidence(error, place)
        is_wrong = is_ours and isinstance(error, AssertionError)
        return ["failed", "wrong answer" if is_wrong else described(error), evidence]

    def _evidence(self, error: BaseException, place: str) -> dict[str, str]:
        line, trace = 0, error.__traceback__
        while trace:
            line = trace.tb_lineno if trace.tb_frame.f_code.co_filename.endswith(TESTS_FILE) else line
            trace = trace.tb_next
        statement = self.tests["source"].split("\n")[line - 1].strip() if line else ""
        evidence = {"test": f"{place} {statement}".strip()[:SHOWN]}
        try:
            if self.link.last_call:
                arguments, named, result = self.link.last_call
                listed = [*map(repr, arguments), *(f"{name}={each!r}" for name, each in named.items())]
                evidence |= {"input": ", ".join(listed)[:SHOWN], "expected": "", "got": repr(result)[:SHOWN]}
                comparison = ast.parse(statement).body[0].test  # type: ignore[attr-defined]
                if isinstance(comparison.ops[0], (ast.Eq, ast.Is)):
                    evidence["expected"] = ast.unparse(comparison.comparators[0])[:SHOWN]
        except Exception:
            pass  # not every test is a comparison on one line
        return evidence

    def offer(self, tests: list[Callable[[], list[Any]]], are_independent: bool) -> None:
        """Quick tests that pass share one answer, since a trip to the runner costs more than they do."""
        self._has_begun = True
        self._channel.send(["passed", len(tests), are_independent])
        while (request := self._channel.receive()) is not None:
            first, may_go_on = request
            stop_at = time.monotonic() + _RUN_ON_SECONDS
            for index in range(first, len(tests) if may_go_on else first + 1):
                os.lseek(0, index, os.SEEK_SET)  # which tells the runner where we are, should it stop us
                if (verdict := tests[index]()) != ["passed"] or time.monotonic() > stop_at:
                    break
            self._channel.send([index, self.link.uses, *verdict])

    def refuse(self, failure: list[Any]) -> None:
        self._channel.send(failure)
        self._channel.receive()


def _undefined(name: str, *_: object, **__: object) -> None:
    raise NameError(f"the program defines no `{name}`")


def _prepared(tests: dict[str, Any]) -> Callable[[AssertSession], None]:
    setup, parameter, steps, are_independent = split_into_tests(
        tests["source"], tests["setup_lines"], tests["entry"]
    )

    def set_up(session: AssertSession) -> None:
        candidate = session.names.get(tests["entry"])
        exec(setup, session.names)
        session.note_classes(session.names)
        if parameter:
            if candidate is None:
                _undefined(tests["entry"])
            session.names[parameter] = candidate

    def run(session: AssertSession) -> None:
        if (failure := session.attempt(partial(set_up, session))) != ["passed"]:
            return session.refuse(failure)
        actions = [partial(exec, step, session.names) for step in steps]
        return session.offer([partial(session.attempt, action) for action in actions], are_independent)

    return run
