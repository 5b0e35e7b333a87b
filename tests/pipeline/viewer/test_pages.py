"""What the pages say, on both databases."""

import html
import re

import pytest

from ops.benchmarks.record.simulated_run import Simulation
from rewardline._pipeline.analysis.evaluation.loading import RunFilter, load_run
from rewardline._pipeline.analysis.report.roles import roles_of
from rewardline._pipeline.analysis.report.warnings import warnings_of
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.store.fleet.heartbeats import announce
from rewardline._pipeline.store.queries.marks import marked_rollouts
from rewardline._pipeline.viewer import following, listing
from rewardline.cli._amend import prune, retry
from tests.support.operated_store import FUNCTION, checked


def test_a_curve_is_the_mean_of_group_means_without_failures(store, pages):
    store.scored(checked("a", "1", "3"), checked("b", "6", "timeout"), checked("c", "0", "1", split="test"))
    store.scored(checked("a", "5", "5", step=2))
    assert pages.curve("reward") == ["train, step 0: 4", "train, step 2: 5", "test, step 0: 0.5"]
    assert pages.curve("masked rollouts", split="train") == ["train, step 0: 25%", "train, step 2: 0%"]
    assert "a timeout 1 0 as written" in pages.words("run")


@pytest.mark.parametrize("rest", [0, 10**6], ids=["listing it all", "listing only the end"])
def test_it_follows_groups_that_finish_late_or_are_sent_again(store, pages, monkeypatch, rest):
    monkeypatch.setattr(following, "REST", rest)
    store.scored(checked("a", "1", "1"), checked("b", "3", "3"))
    store.submit(checked("c", "5", "5"))
    assert (pages.curve("reward"), pages.names(only="scoring")) == (["train, step 0: 2"], "c")
    store.work()
    assert pages.curve("reward") == ["train, step 0: 3"]
    store.scored(checked("a", "7", "7"))
    assert (pages.curve("reward"), pages.names()) == (["train, step 0: 5"], "bca")


def test_a_run_with_no_score_yet_says_what_waits_and_why(store, pages):
    store.submit(checked("a", "1", "0"))
    assert "a 2 0 0 0" in (said := pages.words("run")) and "No worker answers on the queue rules" in said
    store.do(announce, "worker", "rules", None)
    assert "queued behind other work" in pages.words("run")
    store.do(announce, "worker", "rules", "cannot import f")
    assert "cannot import f" in pages.words("run")
    assert "scoring" in pages.words("group", step=0, id="a")
    assert "No finished group" in pages.words("timing")


def test_the_warnings_are_the_reports(store, pages):
    Simulation(True, 6, 24).store(store.database, "run")
    with store.database.read() as connection:
        run, sample = (load_run(connection, RunFilter("run"), most) for most in (None, 60))
    shown = re.findall('<p class="notice warning">(.*?)</p>', pages.read("run"))
    assert (
        [html.unescape(re.sub("</?code>", "`", each)) for each in shown]
        == warnings_of(run, roles_of(run, None))
        != []
    )
    assert sample.groups["split"].value_counts().to_dict() == {"train": 60, "test": 48}
    [(tokens,)] = store.sql("SELECT sum(tokens) FROM component_scores")
    assert f"quality {tokens:,}" in pages.words("run")


def test_curves_mark_a_change_of_version_and_a_change_back(store, pages):
    for step, version in enumerate(["f@1", "f@1", "f@2", None, "f@2", "f@1"]):
        store.scored(checked("a", "1", "0", step=step))
        store.sql(f"UPDATE scores SET fingerprint = '{version or 'none'}' WHERE fingerprint IS NULL")
    store.sql("UPDATE scores SET fingerprint = NULL WHERE fingerprint = 'none'")
    notes = re.findall('<p class="changes"[^>]*>([^<]*)', pages.read("run"))
    assert notes == [
        "step 5: a changed; step 2: a changed",
        "step 5: a changed to f@1; step 2: a changed to f@2",
    ]


def test_many_steps_share_a_point_that_leads_to_them_all(store, pages):
    store.scored(*(checked("a", str(step), "0", step=step) for step in range(200)))
    assert pages.curve("reward")[:2] == ["train, step 0-1: 0.25", "train, step 2-3: 1.25"]
    assert pages.names(step="2-3") == "aa"


def test_sorting_and_filtering(store, pages):
    store.scored(
        checked("a", "0", "8", metadata={"topic": "sums", "tags": ["x", "y"]}),
        checked("b", "3", "3", step=1, prompt="other", prompt_id="q", metadata={"info": {"level": 2}}),
        checked("c", "5", "crash", step=1, split="test", metadata={"topic": "sums", "hard": True}),
    )
    for parameters, expected in [
        ({}, "bca"),
        ({"sort": "lowest"}, "bac"),
        ({"sort": "worst", "component": "a"}, "abc"),
        ({"sort": "best"}, "acb"),
        ({"sort": "failed"}, "cba"),
        ({"low": 4, "high": 4.5}, "a"),
        ({"step": "1", "split": "test"}, "c"),
        ({"prompt": "q"}, "b"),
        ({"only": "flat", "split": "train"}, "b"),
        ({"only": "failed", "component": "a", "kind": "crash"}, "c"),
        ({"kind": "timeout"}, ""),
        ({"metadata": "topic=sums"}, "ca"),
        ({"metadata": "info.level = 2"}, "b"),
        ({"metadata": "hard=true"}, "c"),
        ({"metadata": "hard=True"}, "c"),
        ({"metadata": "info.level=2.0"}, "b"),
        ({"metadata": "info.level=two"}, ""),
        ({"metadata": "tags=y"}, "a"),
    ]:
        assert pages.names(**parameters) == expected, parameters


def test_a_disagreement_heeds_a_negative_weight_and_leaves_out_failures(store, pages):
    def score(component, completion):
        return {"1": 1.0, "0": 0.0, "-": None}[completion["ab".index(component)]]

    for run, weight in [("run", 1), ("penalty", -1)]:
        rubric = Rubric(components={"a": FUNCTION, "b": FUNCTION | {"weight": weight}})
        store.submit(
            checked("x", "11", "00"),
            checked("y", "10", "01"),
            checked("z", "1-", "0-"),
            run=run,
            rubric=rubric,
        )
    store.work(score)
    assert [pages.names(run=run, only="disputed") for run in ("run", "penalty")] == ["y", "x"]


def test_search_takes_the_text_literally_in_any_case(store, pages):
    episode = [{"role": "assistant", "content": "go"}, {"role": "tool", "content": 'a "locked" door'}]
    store.submit(
        checked("a", "100% a_b c/d", "x"),
        checked("b", "1000 axb", "Größe [^]*?"),
        checked("c", "x", "x", prompt="filler " * 1000 + "Needle"),
        checked("d", episode, "x"),
    )
    store.work(lambda *_: 1.0)
    store.sql("UPDATE scores SET detail = 'test 3 failed' WHERE rollout_id = (SELECT min(id) FROM rollouts)")
    found = {
        "100%": "a",
        "A_B": "a",
        "c/d": "a",
        "größe [^]*?": "b",
        "ö*e": "",
        "needle": "c",
        '"locked"': "d",
    }
    found |= {"test 3": "", "' OR 1=1 --": "", "\0": ""} | ({"GRÖßE": "b"} if store.database.file else {})
    assert {text: pages.names(text=text) for text in found} == found
    assert pages.names(text="Test 3", within="evidence") == "a"
    assert "position=0&amp;score=a" in pages.read("groups", text="Test 3", within="evidence")
    assert "#1: … Größe [^]*?…" in pages.words("groups", text="größe")


@pytest.mark.parametrize("parameters", [{}, {"text": "1"}, {"text": "1", "patience": 0}], ids=str)
def test_pages_of_a_list_miss_and_repeat_nothing(store, pages, monkeypatch, parameters):
    monkeypatch.setattr(listing, "GROUPS_SHOWN", 2)
    monkeypatch.setattr(listing, "SCANNED_AT_ONCE", 2)
    monkeypatch.setattr(listing, "SEARCH_SECONDS", parameters.get("patience", 60))
    store.scored(*(checked(name, "1", "0") for name in "abcde"))
    seen, after = "", [""]
    while after:
        seen += pages.names(**parameters, after=after[0])
        after = re.findall(r'after=(\d+)">', pages.read("groups", **parameters, after=after[0]))
        store.scored(checked("new", "1", "0", step=1))
    assert seen == "abcde"


def test_a_mark_survives_a_retry_and_goes_with_a_prune(store, pages, monkeypatch):
    monkeypatch.setattr(following, "REST", 0)
    store.scored(checked("a", "1", "timeout"), checked("b", "1", "0"))
    rollout = re.findall(r'data-rollout="(\d+)"', pages.read("group", step=0, id="a"))[0]
    assert pages.post("mark", data={"rollout": rollout, "mark": "wrong"}).status_code == 204
    assert store.command(retry, "run").exit_code == 0
    store.work()
    assert [(row.name, row.position, row.mark) for row in store.do(marked_rollouts, "run")] == [("a", 0, 0)]
    assert pages.names(only="marked") == "a"
    refused = pages.post("mark", data={"rollout": rollout, "mark": "right"})
    assert refused.status_code == 409 and "replaced" in refused.text

    store.sql("UPDATE batches SET finished_at = 1")
    store.scored(checked("c", "1", "0", step=1))
    assert store.command(prune, "--older-than", "1d", "--yes").exit_code == 0
    assert (pages.names(), store.do(marked_rollouts, "run")) == ("c", [])


def test_timing_has_each_components_means_and_its_slowest_rollout(store, pages):
    store.scored(checked("a", "1", "2"), checked("b", "9", "4"))
    store.sql("UPDATE scores SET work_seconds = score, wait_seconds = 2 * score + 1")
    said = pages.words("timing")
    assert "a 9 s 4 s 19 s 9 s 4" in said and "mostly waited" in said
    assert re.findall(r"Group (\w, #\d)", said) == ["b, #0", "b, #1", "a, #1", "a, #0"]


def test_a_bad_url_gets_a_reason(store, pages):
    store.scored(checked("a", "1", "0"))
    for path, status, reason in [
        ("run?run=other", 404, "has no run"),
        ("run", 400, "run: "),
        ("groups?run=run&step=soon", 400, "a range such as"),
        ("groups?run=run&low=nan", 400, "low: "),
        ("groups?run=run&sort=nicest", 400, "sort: "),
        ("groups?run=run&component=b", 400, "only a"),
        ("groups?run=run&metadata=topic", 400, "KEY=VALUE"),
        ("group?run=run&step=99999999999&id=a", 400, "step: "),
        ("group?run=run&step=0&id=%00", 404, "has no group"),
        ("image?hash=0", 404, "no such image"),
    ]:
        answer = pages.get(path)
        assert (answer.status_code, reason in answer.text) == (status, True), path
    assert pages.post("mark", data={"rollout": 2**70, "mark": "right"}).status_code == 400
