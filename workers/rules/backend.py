"""The rules worker."""

import os
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace

from rewardline._pipeline.common.errors import ConfigError
from rewardline._pipeline.common.worker_kinds import RULES_QUEUE
from rewardline._pipeline.components.base import BuiltInRule, Component, RuleComponent
from rewardline._pipeline.components.function import Function
from rewardline._pipeline.config.file import Config
from rewardline._pipeline.rollouts.function_sources import FunctionSource
from rewardline._pipeline.rollouts.types import MADE_UP_ROLLOUT, Failure
from rewardline._workers.rules.pool import ASYNC_CALLS_IN_A_CHILD, Pool, RuleQueue
from rewardline._workers.rules.process import Call
from rewardline._workers.rules.protocol import SLOW_SECONDS, Prepared, RuleSpec
from rewardline._workers.runtime.interface import Finding, Job, ScoreFuture, Scorer, VerdictStore

QUICK_CALLS_FOR_A_CHILD = 128


class RuleScorer:
    def __init__(self, pool: Pool, queue: RuleQueue) -> None:
        self._pool, self._queue = pool, queue

    def room(self, held: int) -> int:
        each = ASYNC_CALLS_IN_A_CHILD
        if not self._queue.is_async:
            each = min(QUICK_CALLS_FOR_A_CHILD, max(1, int(SLOW_SECONDS / self._queue.usual_seconds)))
        enough = self._pool.size * each
        return enough if held < enough else 0

    def start(self, jobs: Sequence[Job]) -> list[ScoreFuture]:
        calls = [Call(job, Future(), self._queue.rule.fingerprint) for job in jobs]
        for call in calls:
            call.pending.add_done_callback(self._queue.note_speed)
        self._pool.submit(self._queue, calls)
        return [call.pending for call in calls]


class RulesBackend:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._most_growth_mb = _whole_number("REWARDLINE_RULE_MEMORY_MB", RuleSpec.most_growth_mb)
        self._pool = Pool(_pool_size(), {each.type for _, _, each in config.components()})
        for path, name, component in config.components():
            if component.queue == RULES_QUEUE and (problem := self._prepared(name, component).problem):
                raise config.error(next(([*used[1:]] for used in component.uses), path), problem)

    def scorer(self, name: str, component: Component, verdicts: VerdictStore | None) -> Scorer:
        is_async = self._prepared(name, component).is_async
        return RuleScorer(self._pool, RuleQueue(self._rule(name, component), is_async))

    def _prepared(self, name: str, component: Component) -> Prepared:
        return (
            Prepared()
            if isinstance(component, BuiltInRule)
            else self._pool.prepare(self._rule(name, component))
        )

    def check(self) -> list[Finding]:
        used = {each.function_used: each for _, _, each in self._config.components()}
        return [
            self._try(name, used.get(name) or Function(type="function", function=name))
            for name in self._config.sections.functions
            if name not in used or used[name].queue == RULES_QUEUE  # a checker is the code worker's to try
        ]

    def close(self) -> None:
        """The children end with this process."""

    def _try(self, name: str, component: Component) -> Finding:
        if problem := self._pool.prepare(self._rule(name, component)).problem:
            return f"functions.{name}", problem, False
        sample = replace(MADE_UP_ROLLOUT, scores=dict.fromkeys(component.reads_scores_of, 1.0))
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

    def _rule(self, name: str, component: Component) -> RuleSpec:
        assert isinstance(component, RuleComponent)
        function = component.function_used
        source = (
            self._config.function_sources()[function] if function else FunctionSource(self._config.folder)
        )
        fingerprint = self._config.function_fingerprint(function) if function else None
        return RuleSpec(name, component, source, self._most_growth_mb, fingerprint)


def make_backend(queue: str, config: Config, database: object) -> RulesBackend:
    return RulesBackend(config)


def _pool_size() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return _whole_number("REWARDLINE_RULE_PROCESSES", min(8, max(2, cores)))


def _whole_number(variable: str, default: int) -> int:
    stated = os.environ.get(variable) or str(default)
    if not stated.isdecimal() or not int(stated):
        raise ConfigError(f"{variable}: should be a whole number, 1 or more")
    return int(stated)
