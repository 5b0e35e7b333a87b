import base64
import random
import re
from html.parser import HTMLParser
from itertools import combinations
from xml.etree import ElementTree

import pandas as pd
import pytest

from ops.benchmarks.record.simulated_run import Simulation
from rewardline._pipeline.analysis.evaluation.loading import RunFilter, load_run
from rewardline._pipeline.analysis.report.disagreements import disagreements
from rewardline._pipeline.analysis.report.roles import correlations_within, roles_of
from rewardline._pipeline.analysis.report.ties import ties_of
from rewardline._pipeline.analysis.report.warnings import warnings_of
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.types import Failure
from rewardline.cli._evaluate import report
from tests.support.operated_store import FUNCTION, checked

# The arithmetic is the same on both.
on_sqlite = pytest.mark.parametrize("migrated_store", ["sqlite"], indirect=True)
TWO = {"components": {"a": FUNCTION, "b": FUNCTION}}
HOSTILE = "</dd><script>alert(1)</script> {{ 7 * 7 }} $x^$ \x1b"


def by_word(component, completion):
    word = completion.split()["ab".index(component)]
    return Failure(word, "as written") if word.isalpha() else float(word)


def examined(store, run="run"):
    loaded = store.do(load_run, RunFilter(run))
    return loaded, roles_of(loaded, None)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@on_sqlite
@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.thorough) for n in range(1, 20))])
def test_a_planted_hack_raises_the_warning_and_an_honest_run_does_not(store, seed):
    Simulation(True, steps=15, groups=24, seed=seed).store(store.database, "hacked")
    Simulation(False, steps=15, groups=24, seed=seed).store(store.database, "honest")
    said = " ".join(warnings_of(*examined(store, "hacked")))
    assert (
        re.search(r"`quality` improves, .* while `correct` falls", said)
        and "`quality` favours length" in said
    )
    assert warnings_of(*examined(store, "honest")) == []


@on_sqlite
def test_failures_that_grow_and_gains_that_do_not_carry_over_are_warned_of(store):
    early, late = ["0 0", "0 1"], ["1 0", "1 timeout" + " and so on" * 9]
    for step, split, texts in [
        (0, "train", early),
        (1, "train", late),
        (0, "test", ["1 0"]),
        (1, "test", ["0 0"]),
    ]:
        store.submit(
            *(checked(str(n), *texts, step=step, split=split) for n in range(20)), rubric=Rubric(**TWO)
        )
    store.work(by_word)
    carried, growing, long = warnings_of(*examined(store))
    assert carried == "`a` rises in the split train, from 0 to 1, but falls in test, from 1 to 0."
    assert (
        "`b` fails more and more, from 0.0% to 50.0%" in growing
        and "99 characters on average, against 3" in long
    )


@on_sqlite
def test_ties_equal_those_that_a_real_gdpo_run_tells_apart(store):
    draw = random.Random(0)
    written = lambda: f"{draw.choice([0, 1] * 5 + ['crash'])} {draw.choice([0, 1, 2, 'crash', 'timeout'])}"  # noqa: E731
    groups = [checked(str(n), *(written() for _ in range(6))) for n in range(30)]
    components = {"a": FUNCTION, "b": FUNCTION | {"on_failure": {"timeout": 2, "crash": "neutral"}}}
    store.submit(*groups, rubric=Rubric(components=components))
    gdpo = Rubric(components=components, advantage={"estimator": "gdpo", "batch_norm": False})
    batch = store.submit(*groups, rubric=gdpo, run="gdpo")
    store.work(by_word)
    valid = [
        [pair for pair in zip(r.rewards, r.advantages, strict=True) if pair[0] is not None]
        for r in store.results(batch.id)
    ]
    pairs = [pair for group in valid for pair in combinations(group, 2)]
    tied = [abs(a[1] - b[1]) > 0.01 for a, b in pairs if a[0] == b[0]]
    ties = ties_of(*examined(store))
    assert (ties.pairs, ties.tied, ties.told_apart) == (len(pairs), len(tied), sum(tied)) and 0 < sum(
        tied
    ) < len(tied)


@on_sqlite
def test_disagreements_follow_the_sign_of_the_weight(store):
    flaws = Rubric(components={"a": FUNCTION, "b": FUNCTION | {"weight": -1}})
    store.submit(checked("g", "1 0.3", "0 0.1", "0 0.3", "1 0.9", "0 crash"), rubric=flaws)
    store.work(by_word)
    [found] = store.do(lambda connection, *both: list(disagreements(connection, *both)), *examined(store))
    assert (found.pairs, found.pairs_reversed, found.wrong_but_liked, found.right_but_disliked) == (
        4,
        3,
        2,
        1,
    )
    assert [each["completion"] for each in found.liked + found.disliked] == ["0 0.1", "1 0.9"]


def test_a_gated_component_is_correlated_over_the_rollouts_that_it_scored():
    values = pd.DataFrame(
        {"right": [1, 1, 0] * 2, "gated": [1, 2, None, 4, 7, None], "length": [1, 2, 90, 4, 7, 5]}
    )
    table = correlations_within(values, pd.Series([0, 0, 0, 1, 1, 1]))
    assert table.loc["gated", "length"] == pytest.approx(1) and pd.isna(table.loc["gated", "right"])


def test_the_page_is_self_contained_and_text_stays_text(store, tmp_path):
    hostile = checked(HOSTILE, f"0 0.9 {HOSTILE}", "1 0.2", "1 crash", prompt=HOSTILE, split=HOSTILE)
    store.submit(hostile, checked("g", "1 0.7"), run=HOSTILE, rubric=Rubric(**TWO))
    store.work(by_word)
    store.sql("UPDATE scores SET detail = '<img src=x> looks fine'")
    assert store.command(report, HOSTILE, "--out", str(tmp_path / "out.html")).exit_code == 0
    page = Page((tmp_path / "out.html").read_text())
    assert (
        "script" not in page.tags
        and f"0 0.9 {HOSTILE}" in page.text
        and "<img src=x> looks fine" in page.text
    )
    assert "prefers the wrong one in 100.0% of 1 pairs" in page.text
    figures = [base64.b64decode(each.removeprefix("data:image/svg+xml;base64,")) for each in page.addresses]
    assert [HOSTILE[:30] in ElementTree.fromstring(each).itertext() for each in figures] == [
        True,
        True,
        False,
    ]


@on_sqlite
def test_a_run_in_which_everything_failed_has_a_report_too(store, tmp_path):
    store.scored(checked("g", "unavailable"))
    assert store.command(report, "run", "--out", str(tmp_path / "out.html")).exit_code == 0
    assert "unavailable" in (tmp_path / "out.html").read_text()
