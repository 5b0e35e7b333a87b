import pytest

from rewardline._pipeline.common.errors import RewardlineError
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.store import admin
from rewardline._pipeline.store.queue import leases, singles, submit
from rewardline._pipeline.store.rows.scores import score_row
from rewardline.cli._amend import cancel, retry
from tests.support.operated_store import FUNCTION, checked


def test_cancel_ends_all_that_a_run_owes_and_nothing_else(store):
    final = store.scored(checked("early", "1", "2"))
    before = store.results(final)
    submitted = store.submit(*(checked(f"g{n}", "1", "2") for n in range(40)))
    collected = store.collect("g0")
    filling = store.submit(checked("part", "1"), size=2)
    [lane] = store.do(leases.due_lanes, "rules")
    first, late = store.do(leases.claim, lane, "worker", 2)
    store.do(leases.settle, "worker", [(first, [score_row(first.rollout_id, "a", 1.0)])])
    store.add_single(checked("half", "1"), size=2)
    store.add_single(checked("half", "2", prompt="supersedes the first"), size=2)
    store.submit(checked("g", "5"), run="other")
    store.add_single(checked("half", "6"), size=2, run="other")

    said = store.command(cancel, "run").output
    assert "groups cut short 43, assembling groups ended 2" in said and "no aggregator is running" in said
    store.do(leases.settle, "worker", [(late, [score_row(late.rollout_id, "a", 2.0)])])
    assert store.work() == [("a", "5"), ("a", "6")]

    assert store.count("batches WHERE finished_at IS NULL") == 0
    assert store.sql("SELECT run FROM groups WHERE assembling_at IS NOT NULL") == [("other",)]
    assert store.results(final) == before
    for batch_id in (submitted.id, collected):
        assert store.results(batch_id)[0].components["a"].errors == [None, "cancelled: its run was cancelled"]
    with pytest.raises(RewardlineError, match="was cancelled"):
        store.do(submit.resume, filling, False)
    assert "nothing is open" in store.command(cancel, "run").output


def test_retry_takes_up_a_cancelled_run(store):
    store.submit(checked("g", "1", "2"))
    store.command(cancel, "run")
    store.aggregate()
    store.command(retry, "run")
    store.work()
    assert store.shown("reward") == [(1,), (2,)]


@pytest.mark.parametrize("after", ["_seal", "_cancel_work"])
def test_a_rollout_that_arrives_during_cancel_leaves_readable_batches(store, monkeypatch, after):
    together = Rubric(components={"a": FUNCTION | {"scope": "group"}})

    def arrive(completion):
        store.do(
            singles.add_rollouts,
            [singles.RolloutSubmission("run", checked("g", completion), together, 3, None, True)],
        )

    step = getattr(admin.cancel, after)
    monkeypatch.setattr(admin.cancel, after, lambda *arguments: (step(*arguments), arrive("2"))[0])
    arrive("1")
    store.command(cancel, "run")
    store.work()
    [(batch_id,)] = store.sql("SELECT id FROM batches")
    assert store.results(batch_id)[0].mask == [0, 0, 0]
