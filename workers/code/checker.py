"""The user's `checker`, for problems with several right answers. It runs outside the walls."""

import asyncio
import inspect
import signal
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from rewardline._pipeline.rollouts.crashes import described
from rewardline._pipeline.rollouts.function_imports import UnusableFunction
from rewardline._pipeline.rollouts.function_sources import FunctionSource
from rewardline._pipeline.rollouts.functions import load_function
from rewardline._pipeline.rollouts.types import Failure

OFFERED = ("input", "expected", "output", "metadata")


class CheckerFailed(Exception):
    """Its argument is the Failure."""


class _Late(BaseException):
    pass


def _raise_late(*_: object) -> None:
    raise _Late


class OutputChecker:
    def __init__(self, source: FunctionSource, seconds: float, metadata: Mapping[str, Any]) -> None:
        self._function, self._seconds, self._metadata = load_function(source).function, seconds, metadata
        self._names: list[str] = []
        for name, parameter in inspect.signature(self._function).parameters.items():
            if parameter.kind == parameter.VAR_KEYWORD:
                self._names = list(OFFERED)
            elif name in OFFERED and parameter.kind != parameter.POSITIONAL_ONLY:
                self._names.append(name)
            elif parameter.default is parameter.empty:
                raise UnusableFunction(
                    f"nothing fills its parameter `{name}`; it may name {', '.join(OFFERED)}"
                )
        if "output" not in self._names:
            raise UnusableFunction("a checker needs the parameter `output`")

    def __call__(self, given: Any, expected: Any, output: Any) -> bool:
        try:
            return self._ask(given, expected, output)
        except CheckerFailed as failed:
            # One that accepts the expected answer works, so this output is malformed. As a failure it
            # would be masked, and a policy could escape its 0 by printing nonsense.
            if failed.args[0].kind == "crash" and self._ask(given, expected, expected):
                return False
            raise

    def _ask(self, *values: Any) -> bool:
        offered = dict(zip(OFFERED, [*values, self._metadata], strict=True))
        signal.signal(signal.SIGALRM, _raise_late)
        signal.setitimer(signal.ITIMER_REAL, self._seconds)
        try:
            verdict = self._function(**{name: deepcopy(offered[name]) for name in self._names})
            verdict = asyncio.run(verdict) if inspect.iscoroutine(verdict) else verdict
            verdict = verdict.tolist() if hasattr(verdict, "tolist") else verdict
        except _Late:
            raise CheckerFailed(
                Failure("timeout", f"the checker took more than {self._seconds:g} s")
            ) from None
        except (Exception, SystemExit) as error:
            raise CheckerFailed(Failure("crash", f"the checker raised {described(error)}")) from None
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
        if verdict not in (True, False):
            raise CheckerFailed(
                Failure("invalid", f"the checker should return True or False, not {verdict!r:.80}")
            )
        return bool(verdict)
