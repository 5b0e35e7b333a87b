import pytest

from rewardline._pipeline.common.errors import InputError, RewardlineError
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.store.admin.cancel import cancel_run
from rewardline._pipeline.store.admin.retry import retry_failures
from rewardline._pipeline.store.db import pacing
from rewardline._pipeline.store.queries.failures import Selection
from rewardline.cli._amend import retry
from tests.support.operated_store import FUNCTION, as_written, checked


def healed(component, completion):
    return float(completion) if completion.isdigit() else 7.0


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(pacing, "FIRST_ROWS", 2)
    monkeypatch.setattr(pacing, "MOST_ROWS", 2)


def test_a_retry_gives_what_a_calm_run_gives_and_leaves_the_old_batch_alone(store, small_parts):
    old = store.scored(checked("g0", "1", "2"), checked("g1", "3", "timeout", "9"), checked("g2", "5", "0"))
    before = store.results(old)
    said = store.command(retry, "run").output
    assert "batches 1, groups 1, scores 1" in said and "no worker is running" in said
    assert "batches 0" in store.command(retry, "run").output
    assert store.work(healed) == [("a", "timeout")]

    store.scored(checked("g0", "1", "2"), checked("g1", "3", "7", "9"), checked("g2", "5", "0"), run="calm")
    assert store.shown() == store.shown(run="calm")
    [(new,)] = set(store.shown("batch_id"))
    assert [result.id for result in store.results(new)] == ["g0", "g1", "g2"]
    assert new != old and store.results(old) == before
    assert "hold no failures" in store.command(retry, "run").output


def test_what_is_gated_on_a_failure_or_scores_its_whole_group_is_owed_too(store):
    components = {
        "gated": FUNCTION | {"when": "a.x > 1"},
        "a": FUNCTION | {"outputs": {"x": 1, "y": 1}},
        "ranked": FUNCTION | {"scope": "group", "when": "a.y > 0"},
        "sound": FUNCTION,
    }
    store.submit(checked("g", "1", "crash", "2"), rubric=Rubric(components=components))
    store.work(lambda component, text: as_written(component, text) if component == "a" else 1.0)
    store.command(retry, "run")
    assert sorted(store.work(healed)) == [
        ("a", "crash"),
        ("gated", "crash"),
        *(("ranked", text) for text in ("1", "2", "crash")),
    ]
    assert store.count("component_scores") == 15
    assert store.count("component_scores WHERE error IS NOT NULL") == 0


def test_step_split_and_kind_choose_among_the_failures(store):
    failing = ("timeout", "crash", "rejected")
    store.scored(checked("g", *failing), checked("g", *failing, step=1), checked("g", *failing, split="val"))
    store.scored(checked("g", *failing), run="other")
    assert "no such failures" in store.command(retry, "run", "--step", "2").output
    assert "no such failures" in store.command(retry, "run", "--split", "not UTF-8: \udcff").output
    store.command(retry, "run", "--step=0", "--split=train", "--kind=timeout", "--kind=crash")
    assert store.work(healed) == [("a", "timeout"), ("a", "crash")]
    assert store.count("component_scores WHERE error IS NOT NULL") == 10
    with pytest.raises(InputError, match="no run 'nope'"):
        store.command(retry, "nope")


def test_superseded_groups_and_open_batches_are_left_alone(store):
    store.scored(checked("resumed", "timeout", "1"), checked("g", "crash", "1"))
    store.scored(checked("resumed", "4", "5"))
    store.submit(checked("open", "rejected"), size=2)
    store.work()
    resumed = store.shown()[-2:]
    store.command(retry, "run")
    assert store.work(healed) == [("a", "crash")]
    assert store.shown()[-2:] == resumed


def test_an_absent_rollout_stays_absent_and_a_collected_group_stays_in_its_batch(store):
    store.add_single(checked("half", "timeout"), size=2)
    store.scored(checked("kept", "1", "2"), checked("dropped", "crash", "1"))
    store.collect("kept", "half")
    store.work()
    assert "batches 2, groups 2, scores 2" in store.command(retry, "run").output
    store.work(healed)
    batch = dict(store.shown("group_id, batch_id"))
    assert batch["kept"] == batch["half"] != batch["dropped"]
    assert [result.rewards for result in store.results(batch["half"])] == [[1, 2], [7, None]]
    assert "hold no failures" in store.command(retry, "run").output


def dying(backlog):
    raise KeyboardInterrupt


def test_a_retry_that_died_halfway_is_completed_by_the_next(store, small_parts):
    store.scored(checked("g0", "timeout", "1"), checked("g1", "1", "2"), checked("g2", "1", "3"))
    with pytest.raises(KeyboardInterrupt):
        retry_failures(store.database, Selection("run"), dying)
    store.work(healed)
    assert store.count("batches WHERE finished_at IS NULL") == 1
    store.command(retry, "run")
    assert store.work(healed) == []
    [(new,)] = set(store.shown("batch_id"))
    assert [result.rewards for result in store.results(new)] == [[7, 1], [1, 2], [1, 3]]


def test_what_fails_again_at_once_is_not_retried_twice_and_cancel_stops_a_retry(store, small_parts):
    store.scored(checked("g0", "timeout", "1"), checked("g1", "crash", "2"))
    assert retry_failures(store.database, Selection("run"), lambda _: store.work()).batches == 1
    with pytest.raises(RewardlineError, match="was cancelled"):
        retry_failures(store.database, Selection("run"), lambda _: cancel_run(store.database, "run"))
    store.aggregate()
    assert store.count("batches WHERE finished_at IS NULL") == 0


def test_budget_failures_need_a_higher_budget(store):
    store.scored(checked("g", "budget", "timeout"))
    store.sql("UPDATE runs SET budget_tokens = 10, tokens = 12")
    with pytest.raises(InputError, match="higher `budget`"):
        store.command(retry, "run")
    assert store.count("work") == 0
    assert "has spent its budget" in store.command(retry, "run", "--kind=timeout").output
    assert store.count("work") == 1
