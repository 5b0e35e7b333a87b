"""An `http` component: one call for each rollout, under the limits and retries of a judge's."""

import json
import math
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from rewardline._pipeline.common.json_values import content_hash, shortened, to_json
from rewardline._pipeline.components.http import Http
from rewardline._pipeline.rollouts.types import MADE_UP_ROLLOUT, Failure, Outcome, Verdict
from rewardline._workers.endpoints.errors import Unreadable
from rewardline._workers.endpoints.pool import EndpointPool
from rewardline._workers.endpoints.providers import CallOptions, Reply
from rewardline._workers.endpoints.retry import Caller, RetriedCall
from rewardline._workers.endpoints.trials import Trial
from rewardline._workers.judge.scorer import MOST_JOBS_HELD
from rewardline._workers.judge.service_protocols import answer_in, request_of, scores_in
from rewardline._workers.judge.verdict_cache import CacheKey, Lost, VerdictCache
from rewardline._workers.runtime.interface import Job, Postponed, ScoreFuture
from rewardline._workers.runtime.score_rows import LONGEST_DETAIL

_STYLE = CallOptions(service=True)


def trial_of(component: Http, endpoint: str, name: str | None) -> Trial:
    body = request_of(component, MADE_UP_ROLLOUT)
    return Trial(endpoint, body, _STYLE, name, lambda reply: _read(component, body, reply)[1])


def _read(component: Http, body: dict[str, Any], reply: Reply) -> tuple[str, dict[str, float] | Failure]:
    answer = answer_in(component, reply.text, body)
    return to_json(answer), scores_in(component, answer)


class ServiceScorer:
    def __init__(
        self, name: str, component: Http, endpoint_pool: EndpointPool, verdict_cache: VerdictCache
    ) -> None:
        self._name, self._component = name, component
        self._endpoint_pool, self._verdict_cache = endpoint_pool, verdict_cache
        self._line = endpoint_pool.line(component.endpoints, _STYLE, component.give_up_after)
        self._caller = Caller(endpoint_pool.router, self._line, component.hedge)
        self._fingerprints = {
            route.endpoint.name: route.endpoint.fingerprint(_STYLE, 0) for route in self._line.routes
        }
        self._accepted = tuple(sorted(set(self._fingerprints.values())))

    def room(self, held: int) -> int:
        calls = self._line.room(max(0, held - self._verdict_cache.following))
        return math.ceil(calls) if held < MOST_JOBS_HELD else 0

    def start(self, jobs: Sequence[Job]) -> list[ScoreFuture]:
        work = []
        for job in jobs:
            body = request_of(self._component, job.rollouts[0])
            # Without the cache, an answer is still stored, but under a key that only this very work asks for.
            salt = [] if self._component.cache else [self._name, job.rollouts[0].id]
            key = CacheKey(content_hash([body, *salt]), self._accepted, tuple(sorted(self._fingerprints)))
            work.append(partial(self._score, job, body, key))
        return self._endpoint_pool.start(work)

    async def _score(self, job: Job, body: dict[str, Any], key: CacheKey) -> list[Outcome] | Postponed:
        since = time.monotonic()
        while stored := await self._verdict_cache.get_or_claim(key):
            if isinstance(stored, Lost):
                if stored.caller is self:
                    return [Outcome(stored.failure)]
                continue
            try:
                return [self._outcome(stored, None)]
            except Unreadable:  # as after a change of `outputs`
                key = key._replace(unfit=key.unfit | {stored.reply})
        end: Verdict | Lost | None = None
        try:
            read = partial(_read, self._component, body)
            found = await self._caller.ask(
                RetriedCall(body, 1, read, rounds_lost=job.postponements, since=since)
            )
            if isinstance(found, Postponed):
                return found
            if isinstance(failure := found if isinstance(found, Failure) else found[1][1], Failure):
                end = Lost(failure, self)
                return [Outcome(failure)]
            assert isinstance(found, tuple)
            answer, (text, _) = found
            source = answer.endpoint.name
            end = Verdict(key.request, self._fingerprints[source], text, source, latency=answer.latency)
            return [self._outcome(end, answer.latency)]
        finally:
            self._verdict_cache.finished(key, end)

    def _outcome(self, verdict: Verdict, latency: float | None) -> Outcome:
        scores = scores_in(self._component, json.loads(verdict.reply))
        detail = shortened(verdict.reply, LONGEST_DETAIL)
        return Outcome(scores, detail, verdict.fingerprint, latency=latency, source=verdict.source)
