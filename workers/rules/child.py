"""The process in which rules run, so that a hang or a crash costs one rollout and no worker.

It is sent a request's id, a Rule and a list of jobs. It answers Prepared. If there are jobs, it then
answers (index, outcomes) for each, and a Stop. Every answer bears the id.
"""

import asyncio
import os
import resource
import sys
import time
from collections.abc import Awaitable
from dataclasses import replace
from functools import cache
from multiprocessing.connection import Connection
from typing import Any, cast

from rewardline._pipeline.rollouts.crashes import crashed, described
from rewardline._pipeline.rollouts.function_imports import UnusableFunction
from rewardline._pipeline.rollouts.functions import LoadedRule
from rewardline._pipeline.rollouts.types import Outcome, Rollout
from rewardline._workers.rules.protocol import SLOW_SECONDS, Prepared, RuleSpec, Stop

TICK_SECONDS = 0.05

_pid = 0


def _end_if_forked(code: int) -> None:
    if os.getpid() != _pid:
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


def _load(rule: RuleSpec) -> LoadedRule | str:
    """Or why it cannot be."""
    try:
        return rule.component.load(rule.name, rule.source)
    except UnusableFunction as error:
        return str(error)
    except BaseException as error:
        return f"importing it raised {described(error)}"


def _crashed(error: BaseException, count: int) -> list[Outcome]:
    # The function may judge by its fork's exit code, so that is the one Python would give.
    code = error.code if isinstance(error, SystemExit) else 1
    _end_if_forked(code & 0xFF if isinstance(code, int) else int(code is not None))
    return [crashed(error)] * count


def _answer(parent: Parent, rule: RuleSpec, index: int, outcomes: list[Outcome], started: float) -> None:
    latency = time.perf_counter() - started
    parent.send(
        (
            index,
            [
                replace(each, latency=latency, fingerprint=rule.fingerprint or each.fingerprint)
                for each in outcomes
            ],
        )
    )


async def _run_async(
    parent: Parent, rule: RuleSpec, loaded: LoadedRule, index: int, rollouts: list[Rollout]
) -> None:
    started = time.perf_counter()
    try:
        outcomes = await cast(Awaitable[list[Outcome]], loaded.call(rollouts))
    except BaseException as error:
        outcomes = _crashed(error, len(rollouts))
    _answer(parent, rule, index, outcomes, started)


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


def _resident_mb() -> float:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    # There, getrusage would begin at the parent's peak.
    return int(os.pread(_statm(), 256, 0).split()[1]) * resource.getpagesize() / 2**20


@cache
def _statm() -> int:
    """Kept open, since opening it after each call costs more than a quick function does."""
    return os.open("/proc/self/statm", os.O_RDONLY)


class Growth:
    """The memory gained since each rule's first call, in which it may load a model."""

    def __init__(self) -> None:
        self._called: set[str] = set()
        self._held_mb = self._gained_mb = 0.0

    def is_too_much(self, rule: RuleSpec) -> bool:
        held = _resident_mb()
        if rule.source.target in self._called:
            self._gained_mb += held - self._held_mb
        self._called.add(rule.source.target)
        self._held_mb = held
        return self._gained_mb > rule.most_growth_mb


def _run_in_turn(
    parent: Parent,
    rule: RuleSpec,
    loaded: LoadedRule,
    jobs: list[list[Rollout]],
    loop: asyncio.AbstractEventLoop,
    growth: Growth,
) -> None:
    hand_back_at = time.perf_counter() + SLOW_SECONDS
    for index, rollouts in enumerate(jobs):
        started = time.perf_counter()
        try:
            returned = loaded.call(rollouts)
            # An async function may stand behind a plain decorator.
            outcomes = returned if isinstance(returned, list) else loop.run_until_complete(returned)
        except BaseException as error:
            outcomes = _crashed(error, len(rollouts))
        _answer(parent, rule, index, outcomes, started)
        if time.perf_counter() > hand_back_at or (rule.source.target and growth.is_too_much(rule)):
            return


def serve(parent: Parent) -> None:
    # One loop for the life of the process, since users keep clients and sessions on it. Plain
    # functions run outside it, so that they may call asyncio.run themselves.
    loop, growth = asyncio.new_event_loop(), Growth()
    while True:
        rule, jobs = parent.receive()
        loaded = _load(rule) if rule else None
        parent.send(
            Prepared(problem=loaded)
            if not isinstance(loaded, LoadedRule)
            else Prepared(is_async=loaded.is_async)
        )
        if not (rule and jobs and isinstance(loaded, LoadedRule)):
            continue
        if loaded.is_async:
            calls = [_run_async(parent, rule, loaded, *each) for each in enumerate(jobs)]
            loop.run_until_complete(_together(parent, calls, rule.component.timeout))
        else:
            _run_in_turn(parent, rule, loaded, jobs, loop, growth)
        parent.send(Stop.GROWN if growth.is_too_much(rule) else Stop.READY)


def main(descriptor: int) -> None:
    global _pid
    _pid = os.getpid()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]  # a kill would lose users' prints
    try:
        serve(Parent(descriptor))
    except (EOFError, ConnectionError):
        sys.exit()
