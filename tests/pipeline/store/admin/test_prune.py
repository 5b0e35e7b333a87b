import os
import sys

import click
import pytest

from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.rollouts.types import Verdict
from rewardline._pipeline.store import admin
from rewardline._pipeline.store.db import pacing
from rewardline._pipeline.store.db.tables import metadata
from rewardline._pipeline.store.queue import submit
from rewardline._pipeline.store.rows.rubrics import save_rubric
from rewardline._pipeline.store.rows.verdicts import save_verdicts
from rewardline.cli._amend import prune, retry
from tests.support.operated_store import PLAIN, checked

MONTH = 31 * 86400


def age(store, *batch_ids):
    for batch_id in batch_ids:
        store.sql(f"UPDATE batches SET finished_at = finished_at - {MONTH} WHERE id = '{batch_id}'")


def test_a_pruned_run_leaves_no_row_and_its_name_can_be_used_again(store, monkeypatch):
    monkeypatch.setattr(pacing, "FIRST_ROWS", 1)
    monkeypatch.setattr(admin.prune, "BATCHES_IN_A_PAGE", 1)
    store.scored(checked("g0", "1", "timeout"), checked("g1", "1", "2"))
    store.command(retry, "run")
    store.work()
    assert store.command(prune, "run", "--dry-run").output == "would drop: batches 2, groups 3, rollouts 6\n"
    said = store.command(prune, "run", "--yes").output
    assert said == "dropped: batches 2, groups 3, rollouts 6, runs 1, rubrics 1\n"
    assert {store.count(name) for name in metadata.tables} == {0}
    assert store.results(store.scored(checked("g", "3")))[0].rewards == [3]


def test_only_old_final_batches_go_and_shared_groups_stay(store):
    old = store.scored(checked("shared", "1", "2"), checked("old", "3"))
    elsewhere = store.scored(checked("g", "1"), run="other")
    collected = store.collect("shared")
    store.aggregate()
    store.submit(checked("open", "4"))
    store.add_single(checked("half", "5"), size=2)
    store.sql(f"UPDATE batches SET created_at = created_at - {MONTH}")
    store.sql("INSERT INTO runs (name, budget_tokens) VALUES ('about to submit', 5)")
    age(store, old, elsewhere)
    before = store.results(collected)

    counts = "batches 1, groups 1, rollouts 1"
    assert counts in store.command(prune, "run", "--older-than=30d", "--dry-run").output
    assert f"{counts}, runs 0, rubrics 0" in store.command(prune, "run", "--older-than=30d", "--yes").output
    assert f"{counts}, runs 1, rubrics 0" in store.command(prune, "--older-than=4w", "--yes").output
    assert store.results(collected) == before
    assert "open batches stay: 1" in store.command(prune, "run", "--yes").output
    assert store.work() == [("a", "4"), ("a", "5")]
    assert store.shown("group_id") == [("half",), ("open",)]
    assert store.sql("SELECT name FROM runs ORDER BY name") == [("about to submit",), ("run",)]


def test_a_superseded_group_does_not_come_back(store):
    store.submit(checked("g", "1"), size=2)
    store.scored(checked("g", "2"))
    assert "batches 0" in store.command(prune, "run", "--yes").output
    assert store.shown("reward") == [(2,)]


def test_verdicts_go_only_when_asked_for(store):
    store.do(save_verdicts, [Verdict("a", "old", "1", "e"), Verdict("a", "new", "1", "e")])
    store.sql(f"UPDATE verdicts SET created_at = created_at - {MONTH} WHERE fingerprint = 'old'")
    store.command(prune, "--older-than=30d", "--yes")
    assert "verdicts 1" in store.command(prune, "--older-than=30d", "--verdicts", "--dry-run").output
    assert "verdicts 1" in store.command(prune, "--older-than=30d", "--verdicts", "--yes").output
    assert store.sql("SELECT fingerprint FROM verdicts") == [("new",)]


def test_nothing_goes_without_a_clear_wish(store, monkeypatch):
    store.scored(checked("g", "1"))
    for arguments in (
        [],
        ["--older-than=6m"],
        ["--older-than=30"],
        ["--older-than=-1d"],
        ["run", "--verdicts"],
    ):
        assert store.command(prune, "--yes", *arguments).exit_code == 2
    with pytest.raises(InputError, match="no run ''"):
        store.command(prune, "", "--yes")  # an unset shell variable must not mean every run
    with pytest.raises(InputError, match="pass --yes"):
        store.command(prune, "run")

    monkeypatch.setenv("REWARDLINE_DATABASE_URL", store.url)
    keyboard, terminal = os.openpty()
    with open(keyboard, "w", buffering=1) as typed, open(terminal) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        typed.write("n\ny\n")
        with pytest.raises(click.Abort):
            prune.main(["run"], standalone_mode=False)
        assert store.count("groups") == 1
        prune.main(["run"], standalone_mode=False)
    assert store.count("groups") == 0


def test_prune_gives_way_to_a_submitter_that_has_seen_its_lane(store):
    if store.database.file:
        pytest.skip("SQLite has one writer at a time")
    store.scored(checked("old", "1"))
    batch = submit.Submission("new", "run", "content", 1)
    with store.database.write() as submitter:
        save_rubric(submitter, "run", PLAIN)
        assert "groups 1, rollouts 1, runs 0, rubrics 0" in store.command(prune, "run", "--yes").output
        assert store.count("lanes") == 1
        submit.resume(submitter, batch, True)
        submit.add_part(submitter, batch, 0, [checked("g", "2")], {"default": PLAIN})
    assert store.work() == [("a", "2")]


def test_a_budget_outlives_its_runs_groups_since_a_client_may_be_alive(store):
    store.scored(checked("g", "1"))
    store.sql("UPDATE runs SET budget_tokens = 100, tokens = 60")
    store.command(prune, "run", "--yes")
    assert store.sql("SELECT name, budget_tokens, tokens FROM runs") == [("run", 100, 0)]
