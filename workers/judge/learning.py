"""Finding a rate limit that nobody stated, from what the endpoint admits and refuses."""

import math
from dataclasses import dataclass

MARGIN = 0.95
SLOWEST_RATE = 1 / 60
SHORTEST_WINDOW_SECONDS = 1
WINDOW_SECONDS, WINDOW_CALLS = 5, 20
IDLE_SECONDS = 5
# Under this share, refusals may be a shared pool's noise, which no slowing would end.
HEAVY_REFUSAL = 0.3
FORGET_AFTER_GROWTH = 50


@dataclass
class Learned:
    """A rate in calls a second, which grows for as long as it binds and nothing is refused."""

    base: float | None = None
    best: float = 0
    busy_seconds: float = 0
    refused_lately: bool = False
    active_until: float = 0
    # The window over which admissions are measured, and the point from which the next will run.
    since: float = 0
    sent: int = 0
    refused: int = 0
    next_since: float = 0
    next_sent: int = 0

    @property
    def rate(self) -> float | None:
        """Slowly past the last known limit, then ever faster in case it has gone."""
        return self.base and self.base * math.exp(0.01 * self.busy_seconds + 0.001 * self.busy_seconds**2)

    def observe(self, now: float, sent: int, refused: int, paused_until: float) -> None:
        if sent:
            if now > self.active_until + IDLE_SECONDS:
                self._restart(now)
            self.active_until = max(self.active_until, now + (1 / self.rate if self.rate else 0))
        self.active_until = max(self.active_until, paused_until)
        self.sent += sent
        self.next_sent += sent
        self.refused += refused
        self.refused_lately |= refused > 0

        # The pause belongs to the measurement: 600 calls and then 57 s of refusal are 10 a second.
        if self.refused_lately and now >= max(paused_until, self.since + SHORTEST_WINDOW_SECONDS):
            self._cut(max(self.since + SHORTEST_WINDOW_SECONDS, min(now, self.active_until)))
            self._restart(now)
        elif (
            not self.refused_lately
            and now > self.next_since + WINDOW_SECONDS
            and self.next_sent >= WINDOW_CALLS
        ):
            self.since, self.sent, self.next_since, self.next_sent = self.next_since, self.next_sent, now, 0

    def paced(self, seconds: float) -> None:
        """Calls have been held to the rate for this long."""
        self.busy_seconds += min(seconds, WINDOW_SECONDS)
        if self.base and self.rate and self.rate > FORGET_AFTER_GROWTH * max(self.base, self.best):
            self.base, self.best, self.busy_seconds = None, 0, 0

    def told(self, rate: float) -> None:
        """The endpoint's headers say that its quota is nearly spent, and refills at this rate."""
        self.base, self.best, self.busy_seconds = max(SLOWEST_RATE, MARGIN * rate), rate, 0

    def _cut(self, until: float) -> None:
        admitted = max(0, self.sent - self.refused)
        measured = admitted / (until - self.since)
        if not admitted:
            measured = self.rate / 2 if self.rate else 1 / (until - self.since)
        heavy = self.refused >= max(2, HEAVY_REFUSAL * self.sent) or not admitted
        self.best = measured if heavy else max(self.best, measured)
        self.base = max(SLOWEST_RATE, MARGIN * measured, self.best / 2)
        self.busy_seconds = 0

    def _restart(self, now: float) -> None:
        self.since = self.next_since = now
        self.sent = self.next_sent = self.refused = 0
        self.refused_lately = False
