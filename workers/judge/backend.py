"""The judge worker."""

from pipeline.config.components import Component
from pipeline.config.judge import Judge
from pipeline.config.resources import Endpoint as EndpointConfig
from pipeline.config.schema import Config
from pipeline.store.database import Database
from workers.judge.endpoint import Endpoint
from workers.judge.purchases import Purchases
from workers.judge.replicas import Replicas
from workers.judge.scorer import JudgeScorer
from workers.judge.switchboard import Switchboard
from workers.judge.wire import Wire
from workers.scorer import Finding, Scorer, VerdictStore


class Judges:
    def __init__(self, config: Config, database: Database | None) -> None:
        endpoints = config.sections.judge_endpoints
        config.require_api_keys(endpoints)
        self._addressed = [name for name in endpoints if name in config.sections.endpoints]

        def make(name: str, endpoint: EndpointConfig, wire: Wire) -> Endpoint:
            if database and name not in self._addressed:
                return Replicas(name, endpoint, wire, database)
            return Endpoint(name, endpoint, wire)

        self._switchboard = Switchboard(endpoints, make)
        self._purchases: Purchases | None = None

    def scorer(self, name: str, component: Component, verdicts: VerdictStore) -> Scorer:
        assert isinstance(component, Judge)
        self._purchases = self._purchases or Purchases(self._switchboard.fleet, verdicts)
        return JudgeScorer(name, component, self._switchboard, self._purchases, verdicts)

    def trial(self) -> list[Finding]:
        return self._switchboard.trial(
            self._addressed, [{"role": "user", "content": "Reply with the one word: ready"}]
        )

    def close(self) -> None:
        """It holds nothing but connections."""
