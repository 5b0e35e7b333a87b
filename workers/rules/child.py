"""The process in which rules run, so that a hang or a crash costs one rollout and no worker.

It is sent a request's id, a Rule and a list of jobs. It answers Prepared. If there are jobs, it then
answers (index, outcomes) for each, and a Stop. Every answer bears the id.
"""

import asyncio
import inspect
import os
import resource
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from rewardline._pipeline.common.errors import first_line
from rewardline._pipeline.common.json_values import shortened
from rewardline._pipeline.components.base import Function
from rewardline._pipeline.rollouts.types import Failure, Outcome, Rollout
from rewardline._workers.rules import builtin
from rewardline._workers.rules.functions import LONGEST_VALUE, UnusableFunction, UserFunction, outcomes_of
from rewardline._workers.rules.math_rule import score_math
from rewardline._workers.rules.protocol import SLOW_SECONDS, Prepared, RuleSpec, Stop

BUILT_IN: dict[str, Callable[[Any, str, Rollout], Outcome]] = {
    "math": score_math,
    "format": builtin.score_format,
    "length": builtin.score_length,
    "given": builtin.score_given,
}

TICK_SECONDS = 0.05

_function = cache(UserFunction)
_PID = os.getpid()


def _end_if_forked(code: int) -> None:
    if os.getpid() != _PID:
        os._exit(code)


class Parent:
    """The connection to the worker. A copy of this process, which a function forked, never speaks on it."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._connection, self._request = Connection(descriptor), ""
        os.register_at_fork(after_in_child=self._connection.close)

    def receive(self) -> tuple[RuleSpec | None, list[list[Rollout]]]:
        self._request, rule, jobs = self._connection.recv()
        return rule, jobs

    def send(self, answer: object) -> None:
        _end_if_forked(0)
        self._connection.send((self._request, answer))


@cache
def _warm_up_math() -> None:
    from rewardline._workers.rules.math import warm_up

    warm_up()


def _prepare(rule: RuleSpec) -> Prepared:
    """Imports happen here, outside the rule's timeout."""
    try:
        if rule.component.type == "math":
            _warm_up_math()
        if not isinstance(rule.component, Function):
            return Prepared()
        function = _function(rule.target, rule.folder, rule.source)
        function.check_parameters(rule.component.whole_group)
        return Prepared(is_async=function.is_async)
    except UnusableFunction as error:
        return Prepared(problem=str(error))
    except (Exception, SystemExit) as error:
        return Prepared(problem=f"importing it raised {_described(error)}")


def _described(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    ours = (str(Path(__file__).parent), "<frozen", str(Path(inspect.__file__).parent / "importlib"))
    place = next(
        (f" ({Path(f.filename).name}:{f.lineno})" for f in frames if not f.filename.startswith(ours)), ""
    )
    return f"{type(error).__name__}: {first_line(error)}{place}"


def _start(rule: RuleSpec, rollouts: list[Rollout]) -> Any:
    if isinstance(rule.component, Function):
        return _function(rule.target, rule.folder, rule.source).call(rule.component, rollouts)
    return BUILT_IN[rule.component.type](rule.component, rule.name, rollouts[0])


def _outcomes(rule: RuleSpec, returned: Any, count: int) -> list[Outcome]:
    return (
        outcomes_of(rule.component, returned, count) if isinstance(rule.component, Function) else [returned]
    )


def _crashed(error: BaseException, count: int) -> list[Outcome]:
    # The function may judge by its fork's exit code, so that is the one Python would give.
    code = error.code if isinstance(error, SystemExit) else 1
    _end_if_forked(code & 0xFF if isinstance(code, int) else int(code is not None))
    failure = Failure("crash", shortened(_described(error), LONGEST_VALUE))
    return [Outcome(failure, shortened("".join(traceback.format_exception(error)), LONGEST_VALUE))] * count


def _answer(parent: Parent, index: int, outcomes: list[Outcome], started: float) -> None:
    latency = time.perf_counter() - started
    parent.send((index, [replace(outcome, latency=latency) for outcome in outcomes]))


async def _run_async(parent: Parent, rule: RuleSpec, index: int, rollouts: list[Rollout]) -> None:
    started = time.perf_counter()
    try:
        outcomes = _outcomes(rule, await _start(rule, rollouts), len(rollouts))
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        outcomes = _crashed(error, len(rollouts))
    _answer(parent, index, outcomes, started)


async def _together(parent: Parent, coroutines: list[Any], timeout: float) -> None:
    calls = asyncio.gather(*coroutines)
    deadline, blocked = time.monotonic() + timeout, 0.0
    while not calls.done() and (before := time.monotonic()) < deadline:
        await asyncio.wait([calls], timeout=TICK_SECONDS)
        blocked += max(0, time.monotonic() - before - 2 * TICK_SECONDS)
    # Otherwise some call has held up the rest, and the parent finds out which by running each alone.
    if not calls.done() and blocked < timeout / 10:
        parent.send(Stop.ALL_LATE)
    await calls


class Growth:
    """The memory gained since each rule's first call, in which it may load a model."""

    def __init__(self) -> None:
        self._called: set[str] = set()
        self._peak_mb = self._gained_mb = 0.0

    def is_too_much(self, rule: RuleSpec) -> bool:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
            2**20 if sys.platform == "darwin" else 2**10
        )
        if rule.target in self._called:
            self._gained_mb += peak - self._peak_mb
        self._called.add(rule.target)
        self._peak_mb = peak
        return self._gained_mb > rule.most_growth_mb


def _run_in_turn(
    parent: Parent, rule: RuleSpec, jobs: list[list[Rollout]], loop: asyncio.AbstractEventLoop, growth: Growth
) -> None:
    hand_back_at = time.perf_counter() + SLOW_SECONDS
    for index, rollouts in enumerate(jobs):
        started = time.perf_counter()
        try:
            returned = _start(rule, rollouts)
            if inspect.isawaitable(returned):  # an async function behind a plain decorator
                returned = loop.run_until_complete(returned)
            outcomes = _outcomes(rule, returned, len(rollouts))
        except (Exception, SystemExit) as error:
            outcomes = _crashed(error, len(rollouts))
        _answer(parent, index, outcomes, started)
        if time.perf_counter() > hand_back_at or growth.is_too_much(rule):
            return


def serve(parent: Parent) -> None:
    # One loop for the life of the process, since users keep clients and sessions on it. Plain
    # functions run outside it, so that they may call asyncio.run themselves.
    loop, growth = asyncio.new_event_loop(), Growth()
    while True:
        rule, jobs = parent.receive()
        prepared = _prepare(rule) if rule else Prepared()
        parent.send(prepared)
        if not (rule and jobs) or prepared.problem:
            continue
        if prepared.is_async:
            calls = [_run_async(parent, rule, *each) for each in enumerate(jobs)]
            loop.run_until_complete(_together(parent, calls, rule.component.timeout))
        else:
            _run_in_turn(parent, rule, jobs, loop, growth)
        parent.send(Stop.GROWN if growth.is_too_much(rule) else Stop.READY)


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]  # a kill would lose users' prints
    try:
        serve(Parent(int(sys.argv[1])))
    except (EOFError, ConnectionError):
        sys.exit()
