"""The scoring loop, its recorder and the aggregator, on a real store with scorers that a test controls."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from sqlalchemy import Connection, update

from ops.harness.servers import eventually
from rewardline._pipeline.broker.dispatch import Dispatcher
from rewardline._pipeline.config.loading import load_config
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.types import Outcome
from rewardline._pipeline.store.db import tables
from rewardline._pipeline.store.queue import leases, outcomes, poll
from rewardline._pipeline.store.rows import rubrics
from rewardline._workers.runtime.aggregator import Aggregator
from rewardline._workers.runtime.interface import WorkerBroken
from rewardline._workers.runtime.loop import ScoringLoop
from tests.support.operated_store import checked

GIVEN = {"components": {"a": {"type": "given"}}}
RUBRIC = Rubric(**GIVEN)


class Unprintable:
    def __repr__(self):
        raise RuntimeError("no repr")


class Scripted:
    """A backend and its scorer. A completion is its score, or names what happens instead."""

    def __init__(self):
        self.held = {}

    def scorer(self, *_):
        return self

    def room(self, held):
        return 256

    def close(self):
        pass

    def start(self, jobs):
        if any(job.rollouts[0].completion == "refuse" for job in jobs):
            raise KeyError("refused")
        return [self._started(job.rollouts[0].completion) for job in jobs]

    def _started(self, completion):
        pending = Future()
        results = {
            "short": [],
            "none": None,
            "unprintable": [Outcome(Unprintable())],
            "unstorable": [Outcome(1.0, tokens=2**70)],
        }
        if completion.startswith("hold"):
            self.held[completion] = pending
        elif completion in ("raise", "broken"):
            pending.set_exception((ValueError if completion == "raise" else WorkerBroken)("bad"))
        else:
            pending.set_result(results[completion] if completion in results else [Outcome(float(completion))])
        return pending

    def release(self):
        while self.held:
            self.held.popitem()[1].set_result([Outcome(1.0)])


class Worker:
    def __init__(self, store, broker, threads):
        self.backend, self._threads = Scripted(), threads
        config = load_config({"rubrics": {"default": GIVEN}})
        self.loop = ScoringLoop("rules", "w", config, self.backend, store.database, Dispatcher(broker))

    def task(self):
        return self._threads.submit(self.loop.run_task, lambda: None)

    def finish(self):
        while self.task().result(60).result != {"scored": 0}:
            pass


@pytest.fixture
def worker(store, new_broker):
    with ExitStack() as stack:
        worker = Worker(store, new_broker(), stack.enter_context(ThreadPoolExecutor(16)))
        stack.callback(worker.loop.drain, 0)
        yield worker


def submit(store, *completions, run="run", rubric=RUBRIC, expiries=0):
    batch = store.submit(checked(completions[0], *completions), run=run, rubric=rubric)
    store.sql(f"UPDATE work SET expiries = {expiries} WHERE group_id = (SELECT max(id) FROM groups)")
    return batch.id


def result_of(store, batch_id):
    store.aggregate()
    return store.results(batch_id)[0]


@pytest.mark.parametrize("bad", ["raise", "refuse", "short", "none", "unprintable", "unstorable"])
def test_an_error_between_claim_and_record_fails_only_its_rollout(store, worker, bad):
    batch = submit(store, "1", bad, "3")
    worker.finish()
    result = result_of(store, batch)
    assert result.rewards == [1, None, 3]
    assert result.components["a"].errors[1].startswith("crash: ")


def test_a_broken_worker_hands_its_work_back_as_suspect_and_stops(store, worker):
    submit(store, "1", "broken")
    with pytest.raises(WorkerBroken):
        worker.finish()
    assert store.sql("SELECT holder, expiries FROM work") == [(None, 1)]
    assert worker.task().result(60).result == {"scored": 0}


def test_suspects_run_in_small_company_beside_other_runs(store, worker):
    suspects = submit(store, *(f"hold{n}" for n in range(20)), expiries=3)
    first = worker.task()
    eventually(lambda: len(worker.backend.held) == 8)
    other = submit(store, "5", run="other")
    assert worker.task().result(60).result["run"] == "other"
    assert result_of(store, other).rewards == [5]
    assert not first.done() and len(worker.backend.held) == 8
    while store.count("work"):
        task = worker.task()
        eventually(lambda task=task: worker.backend.release() or task.done())
    assert result_of(store, suspects).rewards == [1] * 20


def test_after_many_expiries_a_rollout_waits_for_an_empty_worker_and_has_it_alone(store, worker):
    submit(store, "hold earlier", run="earlier")
    worker.task()
    eventually(lambda: worker.backend.held)
    submit(store, "hold suspect", "hold next", expiries=4)
    submit(store, "5", run="other")
    waiting = [worker.task(), worker.task()]
    time.sleep(0.5)
    assert list(worker.backend.held) == ["hold earlier"]
    worker.backend.held.pop("hold earlier").set_result([Outcome(1.0)])
    eventually(lambda: worker.backend.held)
    time.sleep(0.5)
    assert list(worker.backend.held) == ["hold suspect"] and store.count("scores") == 1
    worker.backend.held.pop("hold suspect").set_result([Outcome(1.0)])
    assert {each.result(60).result["run"] for each in waiting} == {"run", "other"}


def test_kills_from_outside_fall_on_rollouts_in_turn_and_blame_none(store, worker):
    batch = submit(store, *"12345678")
    for _ in range(20):
        [lane] = store.do(leases.due_lanes, "rules")
        store.do(leases.claim, lane, "killed", 8)
        store.sql("UPDATE work SET due_at = 0")
    worker.finish()
    assert result_of(store, batch).rewards == [1, 2, 3, 4, 5, 6, 7, 8]


def test_a_rollout_that_died_alone_three_times_is_blamed(store, worker):
    batches = [submit(store, "1", expiries=6), submit(store, "2", expiries=7)]
    worker.finish()
    assert [result_of(store, batch).rewards for batch in batches] == [[1], [None]]


def from_the_future(store, monkeypatch, rubric):
    spec = rubric.model_dump(mode="json")
    spec["components"]["a"]["novelty"] = 1
    newer = update(tables.rubrics).where(tables.rubrics.c.hash == rubric.hash).values(spec=spec)
    store.do(Connection.execute, newer)
    monkeypatch.setattr(rubrics, "_by_hash", {})
    monkeypatch.setattr(rubrics, "_problems", {})


NEWER = Rubric(components={"a": {"type": "given", "weight": 2}})


def test_a_worker_leaves_a_rubric_that_it_cannot_read_and_says_so(store, worker, monkeypatch):
    submit(store, "1", run="new", rubric=NEWER)
    old = submit(store, "2")
    from_the_future(store, monkeypatch, NEWER)
    worker.finish()
    assert result_of(store, old).rewards == [2]
    assert store.sql("SELECT holder, expiries FROM work") == [(None, 0)]
    assert "run 'new'" in worker.loop.trouble() and "novelty: unknown key" in worker.loop.trouble()


def test_an_aggregator_leaves_it_too_for_one_that_can(store, worker, monkeypatch):
    new, old = submit(store, "1", run="new", rubric=NEWER), submit(store, "2")
    worker.finish()
    with monkeypatch.context() as older:
        from_the_future(store, older, NEWER)
        aggregator = Aggregator(store.database)
        assert [aggregator.run_task(lambda: None).result["groups"] for _ in range(2)] == [1, 0]
        assert store.do(poll.is_final, old) and not store.do(poll.is_final, new)
        assert "run 'new'" in aggregator.trouble() and store.do(aggregator.backlog) == []
    assert result_of(store, new).rewards == [2]


def test_an_error_in_one_groups_rewards_masks_only_that_group(store, worker, monkeypatch):
    batch = store.submit(checked("good", "1"), checked("bad", "1", "2"), rubric=RUBRIC).id
    worker.finish()
    real = outcomes.rewards_of
    monkeypatch.setattr(outcomes, "rewards_of", lambda *each: 1 / 0 if each[1][1:] else real(*each))
    store.aggregate()
    assert [(each.status, each.mask) for each in store.results(batch)] == [("done", [1]), ("failed", [0, 0])]
