"""One group through a rubric in this process, with the workers' own scorers but no queue."""

import asyncio
import time
from bdb import BdbQuit
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

from rewardline._pipeline.common.settings import Settings
from rewardline._pipeline.common.worker_kinds import JUDGE_QUEUE
from rewardline._pipeline.components.base import Component, RuleComponent
from rewardline._pipeline.config.file import Config
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.crashes import crashed, described
from rewardline._pipeline.rollouts.function_imports import UnusableFunction
from rewardline._pipeline.rollouts.function_sources import FunctionSource
from rewardline._pipeline.rollouts.turns import turn_count
from rewardline._pipeline.rollouts.types import Failure, Outcome, Rollout, Score, Verdict
from rewardline._pipeline.scoring.conditions import for_scorer
from rewardline._pipeline.store.db.connection import Database
from rewardline._pipeline.store.db.migrate import open_store
from rewardline._pipeline.store.rows.scores import SCORE_COLUMNS, by_rollout
from rewardline._pipeline.store.rows.verdicts import find_verdicts, save_verdicts
from rewardline._workers.runtime.interface import Backend, Job, Postponed, ScoreFuture
from rewardline._workers.runtime.launch import make_backend
from rewardline._workers.runtime.score_rows import rows_of

ScoreRows = list[dict[str, Any]]
SERVER_SECONDS = 1


class StoredVerdicts:
    """The home's cache, so that trying a rubric again pays for no verdict again."""

    @cached_property
    def database(self) -> Database:
        return open_store(Settings.from_environment().database_url)

    def find(self, requests: Sequence[str], fingerprints: Sequence[str]) -> dict[str, Verdict]:
        with self.database.read() as connection:
            return find_verdicts(connection, requests, fingerprints)

    def keep(self, verdict: Verdict, then: Callable[[], object] | None = None) -> None:
        with self.database.write() as connection:
            save_verdicts(connection, [verdict])
        if then:
            then()

    def charge(self, run: str, tokens: int, cost: float) -> None:
        """There is no run to charge."""


class Tryout(ExitStack):
    def __init__(self, config: Config, rubric: Rubric, rollouts: list[Rollout]) -> None:
        super().__init__()
        self._config, self._rubric, self._rollouts = config, rubric, rollouts
        self.scores: dict[int, dict[str, Score]] = {each.id: {} for each in rollouts}
        self._verdicts = StoredVerdicts()
        self._backends: dict[str, Backend] = {}
        self._loop = asyncio.new_event_loop()
        self.callback(self._loop.close)

    def score(self, name: str) -> Iterator[tuple[Rollout, ScoreRows]]:
        """A rule is called only when its rollout is asked for, so that its prints stand beside it."""
        component = self._rubric.components[name]
        seen = [for_scorer(self._rubric, name, each, self.scores[each.id]) for each in self._rollouts]
        passed = [each for each in seen if isinstance(each, Rollout)]
        jobs = [Job(passed)] if component.whole_group and passed else [Job([each]) for each in passed]
        if isinstance(component, RuleComponent):
            outcomes = self._called(name, component, jobs)
        else:
            outcomes = self._sent(name, component, jobs)
        for rollout, gated in zip(self._rollouts, seen, strict=True):
            outcome = gated if isinstance(gated, Outcome) else next(outcomes)
            rows = rows_of(rollout.id, name, component, outcome, turn_count(rollout.completion))
            self.scores[rollout.id] |= by_rollout(_score_columns(row) for row in rows)[rollout.id]
            yield rollout, rows

    def _called(self, name: str, component: RuleComponent, jobs: list[Job]) -> Iterator[Outcome]:
        config, function = self._config, component.function_used
        try:
            source = config.function_sources()[function] if function else FunctionSource(config.folder)
            loaded = component.load(name, source)
        except BdbQuit:
            raise
        except (Exception, SystemExit) as error:
            problem = (
                str(error)
                if isinstance(error, UnusableFunction)
                else f"importing it raised {described(error)}"
            )
            raise config.error(["functions", function] if function else [name], problem) from None
        for job in jobs:
            started = time.perf_counter()
            try:
                returned = loaded.call(job.rollouts)
                outcomes = returned if isinstance(returned, list) else self._loop.run_until_complete(returned)
            except BdbQuit:
                raise
            except (Exception, SystemExit) as error:
                outcomes = [crashed(error)] * len(job.rollouts)
            latency = time.perf_counter() - started
            yield from (replace(each, latency=latency) for each in outcomes)

    def _sent(self, name: str, component: Component, jobs: list[Job]) -> Iterator[Outcome]:
        if (queue := component.queue) not in self._backends:
            # With a store, a GPU worker would wait for a trainer to lend it the GPU.
            database = self._verdicts.database if queue == JUDGE_QUEUE else None
            self._backends[queue] = make_backend(queue, self._config, database)
            self.callback(self._backends[queue].close)
        scorer = self._backends[queue].scorer(name, component, self._verdicts)
        give_up_at = time.monotonic() + SERVER_SECONDS
        while not scorer.room(0):
            if time.monotonic() > give_up_at:
                raise self._config.error(
                    [], f"no worker serves the model of `{name}`; start `rewardline up` first"
                )
            time.sleep(0.05)
        for job, pending in zip(jobs, scorer.start(jobs), strict=True):
            yield from _outcomes(pending, len(job.rollouts))


def _score_columns(row: dict[str, Any]) -> list[Any]:
    return [row[column.name] for column in SCORE_COLUMNS]


def _outcomes(pending: ScoreFuture, count: int) -> list[Outcome]:
    """A worker would wait out an endpoint that is down. A person wants to hear of it."""
    try:
        found = pending.result()
    except Exception as error:
        return [Outcome(Failure.of(error))] * count
    if isinstance(found, Postponed):
        return [Outcome(Failure("unavailable", found.reason))] * count
    return cast(list[Outcome], found)
