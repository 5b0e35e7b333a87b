"""The judge worker."""

import logging

from rewardline._pipeline.common.json_values import content_hash
from rewardline._pipeline.components.base import Component
from rewardline._pipeline.components.http import Http
from rewardline._pipeline.components.judge import Judge
from rewardline._pipeline.config.endpoints import Endpoint
from rewardline._pipeline.config.file import Config
from rewardline._pipeline.judging.questions import trial_messages
from rewardline._pipeline.store.db.connection import Database
from rewardline._workers.endpoints.endpoint import EndpointClient
from rewardline._workers.endpoints.http import HttpClient
from rewardline._workers.endpoints.pool import EndpointPool
from rewardline._workers.endpoints.replicas import Replicas
from rewardline._workers.endpoints.trials import Trial
from rewardline._workers.judge.scorer import JudgeScorer, style_of
from rewardline._workers.judge.service_scorer import ServiceScorer, trial_of
from rewardline._workers.judge.verdict_cache import VerdictCache
from rewardline._workers.runtime.interface import Finding, Scorer, VerdictStore

log = logging.getLogger("rewardline")


class JudgeBackend:
    def __init__(self, config: Config, database: Database | None) -> None:
        self._config = config
        endpoints = config.sections.judge_endpoints
        config.require_api_keys(endpoints)
        self._addressed = [name for name in endpoints if name in config.sections.endpoints]

        def make(name: str, endpoint: Endpoint, http_client: HttpClient) -> EndpointClient:
            if database and name not in self._addressed:
                return Replicas(name, endpoint, http_client, database)
            return EndpointClient(name, endpoint, http_client)

        self._endpoint_pool = EndpointPool(endpoints, make)
        self._verdict_cache: VerdictCache | None = None

    def scorer(self, name: str, component: Component, verdicts: VerdictStore) -> Scorer:
        assert isinstance(component, Judge | Http)
        self._verdict_cache = self._verdict_cache or VerdictCache(self._endpoint_pool.fleet, verdicts)
        usable = component.usable_endpoints(self._config.sections)
        if lacking := [each for each in component.endpoints if each not in usable]:
            log.warning(
                "%s is judged without %s, which %s does not supply",
                name,
                ", ".join(lacking),
                self._config.source,
            )
        component = component.model_copy(update={"endpoints": usable})
        if isinstance(component, Http):
            return ServiceScorer(name, component, self._endpoint_pool, self._verdict_cache)
        return JudgeScorer(name, component, self._endpoint_pool, self._verdict_cache, verdicts)

    def check(self) -> list[Finding]:
        """Each endpoint once with each set of options that a component sends it."""
        trials: dict[str, Trial] = {}
        for path, name, judge in self._config.components():
            if isinstance(judge, Http):
                for each in judge.endpoints:
                    options = content_hash([each, judge.protocol, judge.outputs])
                    trials.setdefault(options, trial_of(judge, each, f"{path[1]}.{name}"))
            elif isinstance(judge, Judge):
                style = style_of(judge)
                messages = trial_messages(judge)
                for each in filter(self._addressed.__contains__, judge.endpoints):
                    options = content_hash([each, messages, style.params, style.logprobs])
                    trials.setdefault(options, Trial(each, messages, style, f"{path[1]}.{name}"))
        tried = {trial.endpoint for trial in trials.values()}
        unused = {
            name: each
            for name, each in self._config.sections.endpoints.items()
            if name in self._addressed and name not in tried
        }
        plain = [Trial(name, trial_messages(None)) for name, each in unused.items() if each.model]
        return self._endpoint_pool.check([*trials.values(), *plain]) + [
            (f"endpoints.{name}", "not tried: it has no `model`, and no `http` component names it", True)
            for name, each in unused.items()
            if not each.model
        ]

    def close(self) -> None:
        """It holds nothing but connections."""


def make_backend(queue: str, config: Config, database: Database | None) -> JudgeBackend:
    return JudgeBackend(config, database)
