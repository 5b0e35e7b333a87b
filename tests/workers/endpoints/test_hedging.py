import asyncio
import time

import pytest

from rewardline._workers.endpoints import hedging
from rewardline._workers.endpoints.endpoint import Answer
from rewardline._workers.endpoints.errors import EndpointError, ErrorClass
from rewardline._workers.endpoints.hedging import Hedging, Race
from rewardline._workers.endpoints.providers import Reply

USUAL = [0.001] * 128
ANSWER = Answer(Reply("7"), None, 10, None, 0.01, None)


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    monkeypatch.setattr(hedging, "SOONEST_SECONDS", 0.01)


class Question:
    """Its calls are ended by the test, and a dropped one shows as cancelled."""

    def __init__(self, latencies, short_of_slots):
        self.called_at, self.calls, policy = None, [], Hedging()
        for latency in latencies:
            policy.observe(latency)
        self.end = asyncio.ensure_future(Race(self, policy, self._call, lambda: short_of_slots).run())

    async def _call(self):
        self.called_at = time.monotonic()
        self.calls.append(asyncio.get_running_loop().create_future())
        return await self.calls[-1]

    async def hedged_twice(self):
        while len(self.calls) < 3:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.05)
        return self


def run(scenario):
    asyncio.run(asyncio.wait_for(scenario(), 20))


@pytest.mark.parametrize("winner", [0, 1])
def test_a_stalled_call_gives_up_its_slot_but_its_hedges_never_do(winner):
    async def scenario():
        question = await Question(USUAL, short_of_slots=True).hedged_twice()
        first, *hedges = question.calls
        assert first.cancelled() and not any(each.done() for each in hedges)
        hedges[winner].set_result(ANSWER)
        assert await question.end is ANSWER

    run(scenario)


@pytest.mark.parametrize(
    ("latencies", "short_of_slots"),
    [(USUAL, False), (USUAL[:50], True), ([60] * 3 + USUAL, True)],
    ids=["slots are free", "too few calls are known", "others took as long"],
)
def test_a_slow_call_stays_in_the_race(latencies, short_of_slots):
    async def scenario():
        question = await Question(latencies, short_of_slots).hedged_twice()
        question.calls[0].set_result(ANSWER)
        assert await question.end is ANSWER

    run(scenario)


def test_the_fault_of_its_hedges_stands_for_a_dropped_call():
    async def scenario():
        question = await Question(USUAL, short_of_slots=True).hedged_twice()
        fault = EndpointError(ErrorClass.TRANSIENT, "failed")
        for hedge in question.calls[1:]:
            hedge.set_result(fault)
        assert await question.end is fault

    run(scenario)
