import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import text

from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.scoring.groups import CheckedGroup
from rewardline._pipeline.store.db.connection import Database
from rewardline._pipeline.store.db.migrate import migrate
from rewardline._pipeline.store.queue import leases, poll
from rewardline._pipeline.store.queue.submit import Submission, add_part, resume
from rewardline._pipeline.store.rows.scores import score_row
from rewardline._workers.runtime.aggregator import Aggregator


class Store:
    def __init__(self, url):
        self.database = Database(url)
        migrate(self.database)

    def do(self, action, *arguments):
        with self.database.write() as connection:
            return action(connection, *arguments)

    def sql(self, query):
        with self.database.write() as connection:
            result = connection.execute(text(query))
            return result.scalars().all() if result.returns_rows else None

    def submit(self, count=1, step=0, components="a", run="run"):
        rubric = Rubric(components={name: {"type": "given"} for name in components})
        groups = [CheckedGroup(prompt="p", completions=["c"], step=step)] * count
        batch = Submission(uuid.uuid4().hex, run, uuid.uuid4().hex, count)
        self.do(resume, batch, True)
        self.do(add_part, batch, 0, groups, {"default": rubric})
        return batch.id

    def claim(self, holder, most=64, component="a"):
        lanes = [lane for lane in self.do(leases.due_lanes, "rules") if lane.component == component]
        return self.do(leases.claim, lanes[0], holder, most) if lanes else []

    def record(self, holder, lease, score, component="a"):
        return self.do(leases.settle, holder, [(lease, [score_row(lease.rollout_id, component, score)])])


@pytest.fixture
def store(database_url):
    store = Store(database_url)
    yield store
    store.database.close()


def test_a_lease_excludes_others_until_it_expires_and_then_a_late_score_is_refused(store):
    store.submit()
    [stale] = store.claim("first")
    assert store.claim("second") == []
    store.sql("UPDATE work SET due_at = due_at - 11")
    [current] = store.claim("second")
    assert store.do(leases.renew, "first", [stale.id]) == set()
    store.record("first", stale, 0.0)
    store.record("second", current, 1.0)
    store.record("second", current, 2.0)
    assert store.sql("SELECT score FROM scores") == [1.0]


def test_a_renewed_lease_holds(store):
    store.submit()
    [lease] = store.claim("first")
    store.sql("UPDATE work SET due_at = due_at - 11")
    assert store.do(leases.renew, "first", [lease.id]) == {lease.id}
    assert store.claim("second") == []


def test_postponed_work_waits_and_is_no_suspect(store):
    store.submit()
    [lease] = store.claim("first")
    store.do(leases.settle, "first", [(lease, leases.Release(60, blamed=True))])
    assert store.claim("second") == []
    store.sql("UPDATE work SET due_at = due_at - 61")
    assert [lease.postponements for lease in store.claim("second")] == [1]
    assert store.sql("SELECT expiries FROM work") == [0]


def test_older_steps_go_first(store):
    for step in (5, 2, 9):
        store.submit(step=step)
    assert [store.claim("worker", most=1)[0].step for _ in range(3)] == [2, 5, 9]


def test_components_that_finish_together_lose_no_group(store):
    batch_id = store.submit(count=100, components="ab")
    aggregator = Aggregator(store.database)

    def score_all(name):
        for lease in store.claim(name, 100, name):
            store.record(name, lease, 1.0, name)
            aggregator.run_task(lambda: None)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(score_all, "ab"))
    assert store.do(poll.is_final, batch_id)
    assert store.sql("SELECT reward FROM rollout_rewards") == [2] * 100
