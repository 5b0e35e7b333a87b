"""The ledger against simulated endpoints, on a simulated clock."""

import json
import random
from collections import deque

import pytest

from rewardline._pipeline.config.endpoints import Endpoint
from rewardline._workers.endpoints.circuit_breaker import CircuitBreaker
from rewardline._workers.endpoints.errors import EndpointError, ErrorClass
from rewardline._workers.endpoints.shared_limits import Demand, SharedLimits

TICK = 0.04


def limits(**keys):
    return Endpoint(url="http://localhost", model="m", **keys)


def sliding_window(limit, seconds, hint=True):
    """An endpoint: given a call's time, None to admit it, or else how long to wait."""
    admitted = deque()

    def call(now):
        while admitted and admitted[0] <= now - seconds:
            admitted.popleft()
        if len(admitted) < limit(now):
            return admitted.append(now)
        return admitted[0] + seconds - now if hint else 0.25

    return call


def simulate(endpoint, seconds, config=None, tokens=0, since=0):
    """Four workers with endless work, of which an unpaced one makes 50 calls a second.

    Returns the calls admitted a second and the share refused.
    """
    shared_limits, reports = SharedLimits(), [Demand() for _ in range(4)]
    admitted = refused = 0
    for step in range(int(seconds / TICK * 4)):
        now, worker = 1000 + step * TICK / 4, step % 4
        report, news = reports[worker], Demand()
        report.wanted_slots, report.wanted_starts, report.tokens_each = 16, 16, tokens / 2
        grant = shared_limits.settle(now, config or limits(), str(worker), report)
        if step % 101 == 0:
            shared_limits = SharedLimits.from_dict(json.loads(json.dumps(shared_limits.to_dict())))
        for delay in grant.starts if grant.starts is not None else [] if grant.pause else [0, 0]:
            wait = endpoint(now + delay)
            news.sent += 1
            news.token_correction += tokens / 2  # every estimate is half the truth
            news.refused += wait is not None
            news.pause = max(news.pause, wait or 0)
            admitted += wait is None and now > 1000 + since
            refused += wait is not None and now > 1000 + since
        reports[worker] = news
    return admitted / (seconds - since), refused / (admitted + refused)


def test_a_stated_rate_is_used_and_never_passed():
    rate, refused = simulate(sliding_window(lambda _: 50, 1), 30, limits(requests_per_minute=3000))
    assert (rate, refused) == (pytest.approx(49, abs=0.5), 0)


def test_tokens_are_corrected_from_usage():
    rate, _ = simulate(lambda now: None, 60, limits(tokens_per_minute=600_000), tokens=500)
    assert rate * 500 == pytest.approx(9650, rel=0.02)


@pytest.mark.parametrize("stated", [None, 150])
@pytest.mark.parametrize(
    ("limit", "seconds", "hint"), [(50, 1, True), (50, 1, False), (5, 1, True), (600, 60, True)]
)
def test_an_unstated_or_overstated_limit_is_learned(stated, limit, seconds, hint):
    endpoint = sliding_window(lambda _: limit, seconds, hint)
    rate, refused = simulate(endpoint, 120 if seconds == 1 else 360, limits(requests_per_second=stated))
    assert rate > 0.85 * limit / seconds and refused < 0.1


def test_a_limit_that_is_raised_or_lowered_is_found_again():
    rate, _ = simulate(sliding_window(lambda now: 20 if now < 1020 else 120, 1), 110, since=80)
    assert rate > 100
    rate, refused = simulate(sliding_window(lambda now: 120 if now < 1020 else 20, 1), 70, since=40)
    assert rate > 16 and refused < 0.1


@pytest.mark.parametrize(("share", "wait"), [(0.02, 0.05), (0.1, 0.25), (0.1, 1)])
def test_refusals_that_slowing_does_not_end_do_not_slow_it_for_long(share, wait):
    noise = random.Random(0)
    rate, _ = simulate(lambda now: wait if noise.random() < share else None, 100, since=30)
    assert rate > 0.7 * 200


def test_slots_never_exceed_the_limit_reach_every_worker_and_come_back_from_the_dead():
    shared_limits, held, most = SharedLimits(), dict.fromkeys("abcde", 0), dict.fromkeys("abcde", 0)
    for step in range(2000):
        worker = "abcde"[step % 5]
        report = Demand(holding=held[worker], wanted_slots=50)
        held[worker] = shared_limits.settle(step / 100, limits(max_concurrency=3), worker, report).slots
        most[worker] = max(most[worker], held[worker])
        assert sum(held.values()) <= 3
    assert min(most.values()) >= 1
    assert shared_limits.settle(20, limits(max_concurrency=3), "new", Demand(wanted_slots=50)).slots == 0
    assert shared_limits.settle(27, limits(max_concurrency=3), "new", Demand(wanted_slots=50)).slots == 3


def test_only_time_spent_trying_counts_as_failing():
    shared_limits = SharedLimits()
    failing = [
        shared_limits.settle(now, limits(), "a", Demand(fault="down")).failing_for
        for now in (0, 100, 1000, 1010)
    ]
    assert failing == [0, 100, 0, 10]
    assert shared_limits.settle(1011, limits(), "b", Demand(answered=True)).failing_for is None


def test_the_breaker_opens_on_a_run_of_failures_and_closes_on_a_probe():
    breaker, fault = CircuitBreaker(), EndpointError(ErrorClass.TRANSIENT, "failed")
    calls = [breaker.take() for _ in range(64)]
    for number in calls[::2]:
        breaker.failed(number, fault)
    assert not breaker.open
    for number in calls[1:9:2]:
        breaker.failed(number, fault)
    breaker.answered(calls[-1], "main")  # sent before it opened, so it proves nothing
    assert breaker.open and not breaker.admits(breaker.failed_at, hurry=False)

    later = breaker.failed_at + 1
    assert breaker.admits(later, hurry=False)
    probe = breaker.take()
    assert not breaker.admits(later, hurry=False)
    breaker.answered(probe, "main")
    assert not breaker.open


def test_a_refused_key_is_believed_only_when_probes_confirm_it():
    breaker, states = CircuitBreaker(), []
    for _ in range(3):
        breaker.failed(breaker.take(), EndpointError(ErrorClass.FATAL, "refuses the key"))
        states.append((breaker.open, breaker.out))
    assert states == [(True, False), (True, False), (True, True)]
