"""Finding a rate limit that nobody stated, from what the endpoint admits and refuses."""

import math
from dataclasses import dataclass

MARGIN = 0.95
SLOWEST_RATE = 1 / 60
SHORTEST_WINDOW_SECONDS = 1
WINDOW_SECONDS, WINDOW_CALLS = 5, 20
IDLE_SECONDS = 5
FORGET_AFTER_GROWTH = 50
# So close to a stated limit, this share may be refused just because calls arrive unevenly.
JITTER = 0.02
# Under a real limit, what is admitted levels off as we slow down. If it only keeps falling, the
# refusals are a shared pool's noise, and slowing further would end in a halt.
FUTILE_CUTS = 3
MOST_NOISE = 0.35
CALLS_REMEMBERED = 200


@dataclass
class AdaptiveRate:
    """A rate in calls a second, which grows for as long as it binds and nothing is refused."""

    base: float | None = None
    busy_seconds: float = 0
    active_until: float = 0
    # The window over which admissions are measured, and the point from which the next will run.
    since: float = 0
    sent: int = 0
    refused: int = 0
    next_since: float = 0
    next_sent: int = 0
    # Telling noise from a limit.
    futile_cuts: int = 0
    recent_calls: float = 0
    recent_refusals: float = 0
    noise: float = 0
    """The share of refusals that is put up with."""

    @property
    def rate(self) -> float | None:
        """Slowly past the last known limit, then ever faster in case it has gone."""
        return self.base and self.base * math.exp(0.01 * self.busy_seconds + 0.001 * self.busy_seconds**2)

    def observe(self, now: float, sent: int, refused: int, paused_until: float, stated: bool) -> None:
        if sent:
            if now > self.active_until + IDLE_SECONDS:
                self._restart(now)
            self.active_until = max(self.active_until, now + (1 / self.rate if self.rate else 0))
        self.active_until = max(self.active_until, paused_until)
        self.sent, self.next_sent, self.refused = (
            self.sent + sent,
            self.next_sent + sent,
            self.refused + refused,
        )
        fading = math.exp(-sent / CALLS_REMEMBERED)
        self.recent_calls = self.recent_calls * fading + sent
        self.recent_refusals = self.recent_refusals * fading + refused
        if self.noise and self.recent_refusals <= self.noise * self.recent_calls + 3:
            self._restart(now)
            return
        self.noise = 0

        # The pause belongs to the measurement: 600 calls and then 57 s of refusal are 10 a second.
        if self.refused and now >= max(paused_until, self.since + SHORTEST_WINDOW_SECONDS):
            if not (stated and self.base is None and self.recent_refusals <= JITTER * self.recent_calls):
                self._cut(max(SHORTEST_WINDOW_SECONDS, min(now, self.active_until) - self.since))
            self._restart(now)
        elif not self.refused and now > self.next_since + WINDOW_SECONDS and self.next_sent >= WINDOW_CALLS:
            self.since, self.sent, self.next_since, self.next_sent = self.next_since, self.next_sent, now, 0

    def paced(self, seconds: float) -> None:
        """Calls have been held to the rate for this long."""
        self.busy_seconds += min(seconds, WINDOW_SECONDS)
        if self.base and self.rate and self.rate > FORGET_AFTER_GROWTH * self.base:
            self.base, self.busy_seconds = None, 0

    def told(self, rate: float) -> None:
        """The endpoint's headers say that its quota is nearly spent, and refills at this rate."""
        self.base, self.busy_seconds = max(SLOWEST_RATE, MARGIN * rate), 0

    def _cut(self, seconds: float) -> None:
        admitted = self.sent - self.refused
        slower = MARGIN * admitted / seconds if admitted > 0 else self.rate / 2 if self.rate else 1 / seconds
        falling = self.base is not None and slower < 0.97 * self.base
        self.futile_cuts = self.futile_cuts + 1 if falling else self.futile_cuts // 2
        self.base, self.busy_seconds = max(SLOWEST_RATE, slower), 0
        share = self.recent_refusals / max(1, self.recent_calls)
        if self.futile_cuts >= FUTILE_CUTS and share < MOST_NOISE:
            self.base, self.futile_cuts, self.noise = None, 0, min(MOST_NOISE, 1.5 * share + 0.03)

    def _restart(self, now: float) -> None:
        self.since = self.next_since = now
        self.sent = self.next_sent = self.refused = 0
