"""The rows: how the endpoints behave, what a client is told, and what rewardline must reach."""

from collections.abc import Mapping
from dataclasses import dataclass, field

CALL_SECONDS = 0.3
IN_FLIGHT = 64  # for each endpoint, over all workers


@dataclass(frozen=True, kw_only=True)
class Scenario:
    title: str
    endpoints: list[Mapping[str, float]]
    """The simulator's options, for each endpoint."""
    stated: Mapping[str, int] = field(default_factory=dict)
    """The limits that clients are told, under rewardline's keys."""
    workers: int = 1
    verdicts: int = 2048
    prompt_tokens: tuple[int, int] = (40, 40)
    target_ratio: float
    target_waste: float
    """The share of calls refused if the endpoint is throttled, else of extra calls."""

    def option(self, name: str) -> float:
        return max(endpoint.get(name, 0) for endpoint in self.endpoints)

    @property
    def throttled(self) -> bool:
        return bool(self.option("rps") or self.option("tpm"))

    def ideal_seconds(self, verdicts: int, tokens: float) -> float:
        if self.option("rps"):
            return verdicts / self.option("rps")
        if self.option("tpm"):
            return tokens / self.option("tpm") * 60
        return verdicts / IN_FLIGHT * CALL_SECONDS  # every such row has one endpoint that works


SCENARIOS = {
    "stated-requests": Scenario(
        title="50 requests/s, stated, 4 workers",
        endpoints=[{"rps": 50}],
        stated={"requests_per_second": 50},
        workers=4,
        verdicts=1536,
        target_ratio=1.05,
        target_waste=0.01,
    ),
    "stated-tokens": Scenario(
        title="900,000 tokens/min, stated, 4 workers",
        endpoints=[{"tpm": 900_000}],
        stated={"tokens_per_minute": 900_000},
        workers=4,
        verdicts=736,
        prompt_tokens=(100, 1100),
        target_ratio=1.15,
        target_waste=0.02,
    ),
    "unstated-requests": Scenario(
        title="50 requests/s, not stated, 4 workers",
        endpoints=[{"rps": 50}],
        workers=4,
        verdicts=1536,
        target_ratio=1.15,
        target_waste=0.10,
    ),
    "down": Scenario(
        title="one of two endpoints down",
        endpoints=[{"down": True}, {}],
        target_ratio=1.05,
        target_waste=0.08,
    ),
    "no-credit": Scenario(
        title="one of two endpoints out of credit",
        endpoints=[{"no_credit": True}, {}],
        target_ratio=1.05,
        target_waste=0.08,
    ),
    "errors": Scenario(
        title="10% errors",
        endpoints=[{"error_rate": 0.1}],
        target_ratio=1.05,
        target_waste=0.18,
    ),
    "stalls": Scenario(
        title="2% of calls stall for 30 s",
        endpoints=[{"stall_rate": 0.02, "stall": 30}],
        target_ratio=1.1,
        target_waste=0.08,
    ),
    "garbled": Scenario(
        title="3% garbled replies",
        endpoints=[{"garble_rate": 0.03}],
        target_ratio=1.05,
        target_waste=0.08,
    ),
}
