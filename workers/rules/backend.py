"""The rules worker."""

import math
import os
from collections.abc import Sequence
from concurrent.futures import Future

from pipeline.config.components import Component, Function
from pipeline.config.schema import Config
from pipeline.errors import ConfigError
from pipeline.vocabulary import Failure, Rollout
from workers.rules.functions import file_of
from workers.rules.pool import Pool
from workers.rules.protocol import Rule
from workers.scorer import Finding, Job, Pending, Scorer, VerdictStore

CLAIM_SECONDS = 0.25
TRIP_SECONDS = 0.02
ASYNC_CALLS_IN_A_CHILD = 64


class RuleScorer:
    def __init__(self, pool: Pool, rule: Rule, is_async: bool) -> None:
        self._pool, self._rule, self._is_async = pool, rule, is_async
        # A function may be slow, and then other workers should get their share of the first step too.
        self._usual_seconds = CLAIM_SECONDS if isinstance(rule.component, Function) else 0.001

    def room(self, held: int) -> int:
        each = ASYNC_CALLS_IN_A_CHILD if self._is_async else max(1, int(CLAIM_SECONDS / self._usual_seconds))
        enough = self._pool.size * min(each, ASYNC_CALLS_IN_A_CHILD)
        return enough if held < enough else 0

    def start(self, jobs: Sequence[Job]) -> list[Pending]:
        calls: list[tuple[Job, Pending]] = [(job, Future()) for job in jobs]
        for _, pending in calls:
            pending.add_done_callback(self._note_speed)
        # Quick calls travel together, since a trip to a child would cost more than they do.
        quick = min(int(TRIP_SECONDS / self._usual_seconds), math.ceil(len(calls) / self._pool.size))
        size = len(calls) if self._is_async else max(1, quick)
        for start in range(0, len(calls), size):
            self._pool.submit(self._rule, calls[start : start + size])
        return [pending for _, pending in calls]

    def _note_speed(self, pending: Pending) -> None:
        if not pending.cancelled() and (latency := pending.result()[0].latency):
            self._usual_seconds += (latency - self._usual_seconds) / 4


class Rules:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._pool = Pool(_pool_size())
        files = {target: file_of(target, config.folder) for target in config.sections.functions.values()}
        self._sources = {
            target: file.read_bytes()
            for target, file in files.items()
            if file and os.access(file, os.R_OK) and file.is_file()
        }
        for _, name, component in config.components():
            rule = self._rule(name, component)
            if isinstance(component, Function) and (problem := self._pool.prepare(rule).problem):
                raise config.error(["functions", component.function], problem)
        if grader := next((each for _, _, each in config.components() if each.type == "math"), None):
            self._pool.warm_up(self._rule("math", grader))

    def scorer(self, name: str, component: Component, verdicts: VerdictStore | None) -> Scorer:
        rule = self._rule(name, component)
        return RuleScorer(self._pool, rule, bool(rule.target) and self._pool.prepare(rule).is_async)

    def trial(self) -> list[Finding]:
        used = {each.function: each for _, _, each in self._config.components() if isinstance(each, Function)}
        return [
            self._try(name, used.get(name) or Function(type="function", function=name))
            for name in self._config.sections.functions
        ]

    def close(self) -> None:
        """The children end with this process."""

    def _try(self, name: str, component: Function) -> Finding:
        if problem := self._pool.prepare(self._rule(name, component)).problem:
            return f"functions.{name}", problem, False
        sample = Rollout(0, "What is 2 + 2?", "The answer is 4.", reference="4", length=6)
        [pending] = self.scorer(name, component, None).start([Job([sample])])
        score = pending.result()[0].score
        if isinstance(score, dict) and score.keys().isdisjoint(component.outputs or ["score"]):
            wanted = ", ".join(component.outputs or ["score"])
            return (
                f"functions.{name}",
                f"returned {', '.join(score)}, but the rubric reads {wanted}",
                not score,
            )
        # A made-up rollout lacks the user's metadata, so a failure on it proves nothing.
        found = f"loads; on a made-up rollout, {score}" if isinstance(score, Failure) else f"returned {score}"
        return f"functions.{name}", found, True

    def _rule(self, name: str, component: Component) -> Rule:
        target = (
            self._config.sections.functions[component.function] if isinstance(component, Function) else ""
        )
        return Rule(name, component, self._config.folder, target, self._sources.get(target))


def _pool_size() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    stated = os.environ.get("REWARDLINE_RULE_PROCESSES") or str(min(8, max(2, cores)))
    if not stated.isdecimal() or not int(stated):
        raise ConfigError("REWARDLINE_RULE_PROCESSES: should be a whole number, 1 or more")
    return int(stated)
