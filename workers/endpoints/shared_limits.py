"""One endpoint's limits and health, as the whole fleet shares them. Pure: `fleet` stores it.

A worker updates these limits some 20 times a second, not for every call. It is granted a share of the
slots, and start times from a timeline that all workers draw on, so that calls leave evenly spaced.
"""

from dataclasses import asdict, dataclass, field
from typing import Any, Self

from rewardline._pipeline.config.endpoints import Endpoint
from rewardline._workers.endpoints.adaptive_rate import AdaptiveRate

GRANT_SECONDS = 6
_SHARES_KEY = "seats"  # in Redis, where workers of other versions read it
HORIZON_SECONDS = 0.1
# Calls reach the endpoint a little unevenly, and it counts them over a sliding window.
SAFE_SHARE = 0.975
SAFE_TOKEN_SHARE = 0.965  # tokens are only estimated until the reply
TOKEN_BURST_SECONDS = 0.1
FORGET_FAILURE_SECONDS = 60
SHORT_WAIT_SECONDS = 3


@dataclass
class Demand:
    """What a worker wants, and what it has seen since its last report."""

    holding: int = 0
    wanted_slots: int = 0
    wanted_starts: int = 0
    tokens_each: float = 0
    token_correction: float = 0
    sent: int = 0
    refused: int = 0
    pause: float = 0
    told_rate: float | None = None
    answered: bool = False
    fault: str | None = None


@dataclass(frozen=True)
class Grant:
    """Times are in seconds from now."""

    slots: int
    starts: list[float] | None
    """None if no rate limits the calls."""
    pause: float
    rate: float | None
    noisy: bool
    failing_for: float | None
    fault: str


@dataclass
class SharedLimits:
    shares: dict[str, tuple[int, int, float]] = field(default_factory=dict)
    """For each worker: slots held, slots wanted, and when both lapse."""
    requests_at: float = 0
    tokens_at: float = 0
    paused_until: float = 0
    failing_since: float | None = None
    failed_at: float = 0
    fault: str = ""
    learned: AdaptiveRate = field(default_factory=AdaptiveRate)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        return cls(shares=fields.pop(_SHARES_KEY), learned=AdaptiveRate(**fields.pop("learned")), **fields)

    def to_dict(self) -> dict[str, Any]:
        fields = vars(self) | {"learned": asdict(self.learned)}
        fields[_SHARES_KEY] = fields.pop("shares")
        return fields

    def settle(self, now: float, limits: Endpoint, worker: str, report: Demand) -> Grant:
        self._note_health(now, limits, report)
        # Among noise, a short wait concerns only the call that was refused.
        if report.pause > (SHORT_WAIT_SECONDS if self.learned.noise else 0):
            self.paused_until = max(self.paused_until, now + report.pause)
        any_stated = bool(limits.stated_rate or limits.tokens_per_minute)
        self.learned.observe(now, report.sent, report.refused, self.paused_until, any_stated)
        if report.told_rate:
            self.learned.told(report.told_rate)
        slots = self._share_slots(now, limits, worker, report)
        stated = limits.stated_rate and SAFE_SHARE * limits.stated_rate
        rate = min(filter(None, [stated, self.learned.rate]), default=None)
        token_rate = limits.tokens_per_minute and SAFE_TOKEN_SHARE * limits.tokens_per_minute / 60
        starts = self._draw_starts(now, rate, token_rate, report, slots) if rate or token_rate else None
        failing_for = None if self.failing_since is None else now - self.failing_since
        return Grant(
            slots,
            starts,
            max(0, self.paused_until - now),
            self.learned.rate,
            bool(self.learned.noise),
            failing_for,
            self.fault,
        )

    def _note_health(self, now: float, limits: Endpoint, report: Demand) -> None:
        # Time in which nobody tried is no time of trying.
        untried = now > max(self.failed_at, self.paused_until) + limits.timeout + FORGET_FAILURE_SECONDS
        if report.answered or untried:
            self.failing_since = None
        if report.fault:
            self.failing_since = now if self.failing_since is None else self.failing_since
            self.failed_at, self.fault = now, report.fault

    def _share_slots(self, now: float, limits: Endpoint, worker: str, report: Demand) -> int:
        total = limits.max_concurrency
        others = {name: each for name, each in self.shares.items() if name != worker and each[2] > now}
        wants = {name: each[1] for name, each in others.items()} | {worker: report.wanted_slots}
        share = _fair_shares(total, wants, turn=int(now / 2)).get(worker, 0)
        slots = max(0, min(share, limits.slots_of_a_worker, total - sum(each[0] for each in others.values())))
        # Slots that it is to give up stay booked until it reports that it has.
        held = max(slots, report.holding)
        ours = (
            {worker: (held, report.wanted_slots, now + GRANT_SECONDS)} if held or report.wanted_slots else {}
        )
        self.shares = others | ours
        return slots

    def _draw_starts(
        self, now: float, rate: float | None, token_rate: float | None, report: Demand, slots: int
    ) -> list[float]:
        if token_rate:
            self.tokens_at = (
                max(self.tokens_at, now - TOKEN_BURST_SECONDS) + report.token_correction / token_rate
            )
        starts: list[float] = []
        while len(starts) < min(report.wanted_starts, slots):
            start = max(now, self.paused_until, self.requests_at, self.tokens_at)
            if start > now + HORIZON_SECONDS:
                break
            starts.append(start - now)
            if rate:
                self.requests_at = start + 1 / rate
            if token_rate:
                self.tokens_at = (
                    max(self.tokens_at, start - TOKEN_BURST_SECONDS) + report.tokens_each / token_rate
                )
            if learned := self.learned.rate:
                self.learned.paced(1 / learned)
        return starts


def _fair_shares(total: int, wants: dict[str, int], turn: int) -> dict[str, int]:
    """Small wants are met in full, and the rest shared equally. An odd slot goes to each in turn."""
    names = sorted(name for name, wanted in wants.items() if wanted)
    names = names[turn % len(names) :] + names[: turn % len(names)] if names else []
    level = total // max(1, len(names)) + 1
    shares: dict[str, int] = {}
    for index, name in enumerate(
        sorted(names, key=lambda name: wants[name] if wants[name] < level else total)
    ):
        shares[name] = min(wants[name], -(-(total - sum(shares.values())) // (len(names) - index)))
    # What is left over is shared too, so that a worker need not ask again before each new call.
    spare = (total - sum(shares.values())) // max(1, len(names))
    return {name: share + spare for name, share in shares.items()}
