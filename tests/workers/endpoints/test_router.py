import asyncio
import time
from collections import Counter

from rewardline._pipeline.config.endpoints import Endpoint
from rewardline._pipeline.rollouts.types import Failure
from rewardline._workers.endpoints import router as routing
from rewardline._workers.endpoints.coordination import LocalLimitStore
from rewardline._workers.endpoints.endpoint import Answer, EndpointClient
from rewardline._workers.endpoints.errors import EndpointError, ErrorClass
from rewardline._workers.endpoints.local_limits import Quota
from rewardline._workers.endpoints.providers import CallOptions, Reply
from rewardline._workers.endpoints.route import Permit, Route
from rewardline._workers.endpoints.router import Attempts, Router
from rewardline._workers.runtime.interface import Postponed


class Bench:
    """A router whose calls are ended by the test. Nothing is sent."""

    def __init__(self, **endpoints):
        self.router, self.routes, fleet = Router(), {}, LocalLimitStore()
        for name, keys in endpoints.items():
            config = Endpoint(url="http://localhost", model="m", **keys)
            self.routes[name] = Route(
                EndpointClient(name, config, None), Quota(name, config, fleet, "worker")
            )
        self.line = self.line_of(*endpoints)

    def line_of(self, *names):
        return self.router.line([self.routes[name] for name in names], CallOptions(), 600)

    def ask(self, line=None, since=None, history=None):
        since = time.monotonic() if since is None else since
        return asyncio.ensure_future(self.router.permit(line or self.line, since, 10, history or Attempts()))

    def answer(self, permit):
        self.router.ended(permit, Answer(Reply("7"), permit.route.endpoint, 10, None, 0.01, None))


def name(permit):
    return permit.route.endpoint.name


def run(scenario):
    asyncio.run(asyncio.wait_for(scenario(), 20))


def test_calls_are_shared_by_weight():
    async def scenario():
        bench = Bench(big={"weight": 3}, small={})
        permits = await asyncio.gather(*(bench.ask() for _ in range(16)))
        assert Counter(map(name, permits)) == {"big": 12, "small": 4}

    run(scenario)


def test_a_freed_slot_goes_to_the_oldest_question_of_any_judge():
    async def scenario():
        bench = Bench(main={"max_concurrency": 1})
        first = await bench.ask()
        newer, older = bench.ask(), bench.ask(bench.line_of("main"), since=0)
        await asyncio.sleep(0.1)
        assert not newer.done() and not older.done()
        bench.answer(first)
        second = await older
        assert not newer.done()
        bench.answer(second)
        assert isinstance(await newer, Permit)

    run(scenario)


def test_a_call_cancelled_as_it_gets_its_slot_gives_the_slot_back():
    async def scenario():
        bench = Bench(main={"max_concurrency": 1})
        first = await bench.ask()
        cancelled, last = bench.ask(), bench.ask()
        await asyncio.sleep(0.1)
        bench.answer(first)
        cancelled.cancel()
        assert isinstance(await last, Permit)

    run(scenario)


def test_a_question_that_shuns_an_endpoint_waits_for_the_other_and_holds_up_no_one():
    async def scenario():
        bench = Bench(main={}, backup={"max_concurrency": 1})
        shunning = Attempts(shunned={bench.routes["main"]})
        first = await bench.ask(history=shunning)
        waiting, later = bench.ask(history=shunning), bench.ask()
        assert (name(first), name(await later), waiting.done()) == ("backup", "main", False)
        bench.answer(first)
        assert name(await waiting) == "backup"

    run(scenario)


def test_a_wrong_key_fails_only_the_judge_that_has_no_other_endpoint():
    async def scenario():
        bench = Bench(locked={}, main={})
        alone, probes = bench.line_of("locked"), 0
        while not bench.routes["locked"].breaker.out:
            bench.router.ended(
                await bench.ask(alone), EndpointError(ErrorClass.FATAL, "locked refuses the API key")
            )
            probes += 1
        failure = await bench.ask(alone, since=0)
        assert probes == 3 and isinstance(failure, Failure) and "API key" in failure.message
        names = [name(each) for each in await asyncio.gather(*(bench.ask() for _ in range(8)))]
        assert names.count("locked") <= 1  # a probe

    run(scenario)


def test_work_goes_back_to_the_queue_during_a_long_pause():
    async def scenario():
        bench = Bench(main={})
        wait = 10 * routing.WAIT_IN_TASK_SECONDS
        bench.router.ended(
            await bench.ask(), EndpointError(ErrorClass.OVERLOAD, "main is rate-limiting", wait)
        )
        end = await bench.ask()
        assert isinstance(end, Postponed) and end.seconds > wait / 2 and not end.blamed

    run(scenario)


def test_only_calls_that_wait_for_a_working_endpoints_slot_make_it_short_of_slots():
    async def scenario():
        bench = Bench(main={"max_concurrency": 1}, paced={"requests_per_minute": 1})
        main, paced = bench.line_of("main"), bench.line_of("paced")
        await bench.ask(main), await bench.ask(paced)
        assert not main.short_of_slots()
        bench.ask(main), bench.ask(paced)
        await asyncio.sleep(0.1)
        assert main.short_of_slots() and not paced.short_of_slots()
        bench.routes["main"].quota.paused_until = time.monotonic() + 60
        assert not main.short_of_slots()

    run(scenario)


def test_a_call_under_a_rate_limit_does_not_wait_for_the_next_update(monkeypatch):
    monkeypatch.setattr(routing, "SETTLE_SECONDS", 3600)

    async def scenario():
        bench = Bench(main={"requests_per_second": 1000})
        assert [name(await bench.ask()) for _ in range(3)] == ["main"] * 3

    run(scenario)
