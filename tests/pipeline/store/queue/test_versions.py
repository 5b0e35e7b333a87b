"""A group that two versions of a function have scored."""

from itertools import cycle

from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.types import Outcome
from rewardline._pipeline.store.queue import leases, submit
from rewardline._pipeline.store.queue.versions import MOST_RESCORINGS
from rewardline._pipeline.store.rows.scores import score_row
from tests.support.operated_store import FUNCTION, checked

RUBRIC = Rubric(components={"a": FUNCTION, "after": {"type": "format", "pattern": "x", "when": "a > 0"}})


def score(store, versions, most=100):
    """One rollout at a time, by each version in turn. A version's number is its score."""
    asked = []
    while len(asked) < most and (lanes := store.do(leases.due_lanes, "rules")):
        [lease] = store.do(leases.claim, lanes[0], "test", 1)
        version = next(versions) if lanes[0].component == "a" else 0
        evidence = Outcome(version, fingerprint=f"f@{version}" if version else None)
        store.do(
            leases.settle,
            "test",
            [(lease, [score_row(lease.rollout_id, lanes[0].component, version, evidence)])],
        )
        asked.append(lanes[0].component)
    return asked


def outcome(store):
    store.aggregate()
    return store.sql("SELECT DISTINCT score, error_kind FROM scores WHERE component = 'a'")


def test_it_is_scored_again_with_all_that_follows_from_the_function(store):
    store.submit(checked("g", "x", "y"), rubric=RUBRIC)
    assert sorted(score(store, iter([1, 2, 2, 2]))) == ["a"] * 4 + ["after"] * 4
    assert outcome(store) == [(2, None)] and store.sql("SELECT status FROM members") == [("done",)]


def test_it_fails_while_the_workers_disagree(store):
    store.submit(checked("g", "x", "y"), rubric=RUBRIC)
    assert score(store, cycle([1, 2])).count("a") == 2 * (1 + MOST_RESCORINGS)
    assert outcome(store) == [(None, "unavailable")]


def test_it_fails_if_its_batch_is_closed(store):
    batch = store.submit(checked("g", "x", "y", "z"), rubric=Rubric(components={"a": FUNCTION}))
    score(store, cycle([1, 2]), most=2)
    store.do(submit.close, batch.id)
    assert set(outcome(store)) == {(None, "unavailable"), (None, "cancelled")}
