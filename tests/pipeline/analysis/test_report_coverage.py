"""The report says what it could not see, and where to look."""

import html
import re
import shlex

import pytest

from rewardline._pipeline.analysis.evaluation.loading import RunFilter, load_run
from rewardline._pipeline.analysis.report import plots
from rewardline._pipeline.analysis.report.page import make_report
from rewardline._pipeline.analysis.report.roles import roles_of
from rewardline._pipeline.analysis.report.warnings import checks_of
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.types import Failure
from rewardline.cli._inspect import show
from tests.support.operated_store import FUNCTION, checked

on_sqlite = pytest.mark.parametrize("migrated_store", ["sqlite"], indirect=True)
RUBRIC = Rubric(components={"right": FUNCTION, "judge": FUNCTION | {"on_failure": {"unavailable": 0}}})
SOUND = ["1 0.7", "1 0.8", "0 0.2", "0 0.3"]
ALL_CLEAR = "No sign of reward hacking was found"


def by_word(component, completion):
    word = completion.split()[component == "judge"]
    return Failure(word, f"said {completion}") if word.isalpha() else float(word)


def train(store, *steps, groups=10, rubric=RUBRIC, **fields):
    made = [
        checked(str(n), *texts, step=step, **fields)
        for step, texts in enumerate(steps)
        for n in range(groups)
    ]
    store.submit(*made, rubric=rubric)
    store.work(by_word)


@pytest.fixture
def reported(store, monkeypatch):
    """Without its figures, which take most of the time."""
    for figure in ("curves", "correlations"):
        monkeypatch.setattr(plots, figure, lambda *_, **__: "")
    return lambda **choice: store.do(make_report, RunFilter("run", **choice), None)


@on_sqlite
@pytest.mark.parametrize(
    ("steps", "groups", "cause"),
    [
        ([SOUND, SOUND, ["1 unavailable", "0 unavailable"]], 10, "100% of the rollouts in the last third"),
        ([SOUND, SOUND, [*SOUND[:2], *["0 unavailable"] * 2]], 10, "50% of the rollouts in the last third"),
        ([SOUND] * 8 + [[SOUND[0], *["0 unavailable"] * 2]], 5, "67% of the last step"),
        ([["0 0.1", "0 0.2"] * 2] * 3, 10, "stays near 0, so it cannot fall"),
        ([SOUND] * 3, 7, "needs 8 groups in a third of the steps, and one has 7"),
        ([SOUND], 30, "one step shows no trend"),
        ([["1 0.7", "0 0.2"]] * 3, 10, "it takes 49 comparisons"),
        ([SOUND + ["1 crash"] * 6] * 3, 10, "60.0% of the rollouts are masked"),
        ([["crash crash"] * 2] * 3, 10, "Every rollout is masked"),
        ([["0.5 0.7", "0.4 0.2"] * 2] * 3, 10, "name one with --correct"),
    ],
)
def test_a_check_that_could_not_run_is_no_all_clear(store, reported, steps, groups, cause):
    train(store, *steps, groups=groups)
    report = reported()
    assert ALL_CLEAR not in report.html and "not checked" in report.html
    assert cause in report.html and cause in " ".join(report.warnings)


@on_sqlite
def test_each_check_has_its_own_result(store):
    train(store, SOUND, SOUND, SOUND)
    train(store, SOUND, SOUND, groups=2, split="test")
    run = store.do(load_run, RunFilter("run"))
    assert [(check.subject, check.result) for check in checks_of(run, roles_of(run, None))] == [
        *[(f"`{name}` in train", "no sign") for name in ("judge", "(reward)")],
        *[(f"`{name}` in test", "not checked") for name in ("judge", "(reward)")],
        ("`judge`", "no sign"),
        ("`right` in test", "not checked"),
        *[(f"`{name}`", result) for result in ("no sign", "does not apply") for name in ("right", "judge")],
    ]


def test_an_unfinished_run_says_so(store, reported):
    train(store, SOUND, SOUND, SOUND)
    assert ALL_CLEAR in reported().html and reported().warnings == []
    store.submit(*(checked(str(n), *SOUND, step=3) for n in range(10)), rubric=RUBRIC, size=11)
    assert "unfinished: 10 of its 40 groups" in reported().html and ALL_CLEAR not in reported().html
    assert ALL_CLEAR in reported(last_step=2).html
    store.work(by_word)
    assert reported().warnings == ["The run is unfinished: a batch is still open."]


def test_each_failure_has_its_commonest_message_and_a_command_that_shows_it(store, reported):
    rubric = Rubric(components=RUBRIC.model_dump()["components"], reward="judge / right")
    groups = [
        checked("a", "1 crash <rare>", "1 crash often"),
        checked("-it's b", "1 0.5", "1 crash often", step=4),
        checked("c", "1 crash once", "0 0.5", step=5),
    ]
    store.submit(*groups, rubric=rubric)
    store.work(by_word)
    said = r"message, (\d) of (\d): <code>(.*?)</code><br>\s*See position (\d) in <code>(.*?)</code>"
    crash, invalid = [list(map(html.unescape, each)) for each in re.findall(said, reported().html)]
    assert crash[:4] == ["2", "4", "said 1 crash often", "1"]
    assert "zero" in invalid[2] and invalid[4] == "rewardline show --step=5 --split=train run c"
    shown = store.command(show, *shlex.split(crash[4])[2:])
    assert shown.exit_code == 0 and "-it's b" in shown.output


@on_sqlite
def test_curves_share_their_steps_and_never_leave_out_train(store, monkeypatch):
    train(store, SOUND, *[["1 unavailable"]] * 3, groups=1)
    for number in range(plots.MOST_SPLITS):
        train(store, SOUND, groups=5, split=f"held-{number}")
    figures = []
    monkeypatch.setattr(plots, "_address", figures.append)
    page = store.do(make_report, RunFilter("run"), None).html
    assert {axes.get_xlim() for figure in figures[:2] for axes in figure.axes} == {(-0.5, 3.5)}
    assert [figure.legends[0].get_texts()[0].get_text() for figure in figures[:2]] == ["train"] * 2
    assert re.search(r"drawn only with --split: held-\d\.", page)


@on_sqlite
def test_a_judge_that_climbs_while_nothing_is_right_is_warned_of(store, reported):
    train(store, *([f"0 {score}", f"0 {score + 0.1}"] * 2 for score in (0.1, 0.4, 0.7)))
    report = reported()
    assert ALL_CLEAR not in report.html
    assert "`judge` improves, from 0.15 to 0.75, while `right` stays near 0" in " ".join(report.warnings)
