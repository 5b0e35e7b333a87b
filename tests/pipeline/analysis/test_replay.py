"""On both databases, with no workers."""

import json
import random

import pytest
import yaml

from rewardline._pipeline.analysis.replay import planning
from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.types import Failure
from rewardline.cli._amend import retry
from rewardline.cli._replay import replay
from tests.support.operated_store import FUNCTION, checked

FIRST = {"components": {"a": FUNCTION, "b": FUNCTION | {"when": "a > 0"}}}
JUDGE = {"type": "judge", "endpoints": ["judge"], "prompt": "{{ completion }}"}


def by_digit(component, completion):
    digit = completion["ab".index(component)]
    return Failure("timeout", "as written") if digit == "t" else float(digit)


def groups(count, step=0):
    draw = random.Random(step)
    written = lambda: draw.choice("0011t") + draw.choice("01259t")  # noqa: E731
    return [
        checked(f"g{n}", *(written() for _ in range(4)), step=step, lengths=draw.choices(range(1, 9), k=4))
        for n in range(count)
    ]


def fill(store, spec, run="run"):
    submitted = [store.submit(*groups(7, step), run=run, rubric=Rubric(**spec)) for step in (0, 1)]
    store.work(by_digit)
    return [result.to_dict() for batch in submitted for result in store.results(batch.id)]


@pytest.fixture
def again(store, tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "ROLLOUTS_IN_A_PAGE", 12)  # so that pages cut across batches
    monkeypatch.setattr(planning, "PAGES_IN_A_WHOLE_BATCH", 1)

    def again(spec, *arguments, name="default", model="large"):
        config = {
            "functions": {"f": "math:floor"},
            "endpoints": {"judge": {"url": "http://127.0.0.1:9/v1", "model": model}},
            "rubrics": {name: spec},
        }
        (tmp_path / "new.yaml").write_text(yaml.safe_dump(config))
        done = store.command(
            replay, "run", "--config", str(tmp_path / "new.yaml"), "--run", "new", *arguments
        )
        done.results = [json.loads(line) for line in done.stdout.splitlines()]
        return done

    return again


def changed(a=(), b=(), **rest):
    return {"components": {"a": FUNCTION | dict(a), "b": FIRST["components"]["b"] | dict(b)}, **rest}


@pytest.mark.parametrize(
    "spec",
    [
        changed(b={"weight": -2, "timeout": 5}),
        changed({"on_failure": -1}, {"on_failure": "neutral"}, advantage={"estimator": "gdpo"}),
        changed(reward="a * b - length / 10", advantage={"estimator": "rloo"}),
        changed(advantage={"estimator": "gdpo", "convention": "verl"}),
        {"components": {"a": FUNCTION}},
    ],
)
@pytest.mark.parametrize("page", [12, 1000], ids=["cut", "whole"])
def test_a_replay_equals_a_fresh_run(store, again, spec, page, monkeypatch):
    monkeypatch.setattr(planning, "ROLLOUTS_IN_A_PAGE", page)
    fill(store, FIRST)
    before = store.shown()
    done = again(spec)
    assert store.count("work") == 0 and store.count("batches WHERE finished_at IS NULL") == 0
    assert done.results == fill(store, spec, "fresh")
    assert store.shown(run="new") == store.shown(run="fresh") and store.shown() == before
    assert done.exit_code == 1  # some have failed, as `score` would say


def test_it_counts_the_advantages_that_changed_sign(store, again):
    store.submit(checked("g", "10", "12", "00", "11"), checked("h", "11", "11", "00"), rubric=Rubric(**FIRST))
    store.work(by_digit)
    # The rewards 1, 3, 0, 2 become 1, -1, 0, 0, and 2, 2, 0 become 0, 0, 0.
    assert "2 of 7 advantages changed sign; 5 became 0, and 0 are" in again(changed(b={"weight": -1})).stderr


def test_superseded_collected_and_retried_groups_replay_as_the_views_show_them(store, again):
    spec = FIRST | {"advantage": {"estimator": "gdpo"}}
    fill(store, spec)
    store.submit(checked("g2", "11", "00"), rubric=Rubric(**spec))
    store.collect("g0", "g1", "g4")
    store.work(by_digit)
    store.command(retry, "run")
    store.work(lambda *_: 3.0)
    store.submit(checked("open", "11", step=9), rubric=Rubric(**spec))
    done = again(spec)
    assert store.shown(run="new") == store.shown()[:-1]
    assert len(done.results) == 14 and "not final: 1 groups" in done.stderr
    assert "0 of 54 advantages changed sign; 0 became 0, and 0 are" in done.stderr


@pytest.mark.parametrize(
    ("spec", "arguments", "calls"),
    [
        (changed(b={"when": "a > 1"}), [], 0),
        (changed({"view": "answer"}), [], 4 + 4),
        (FIRST, ["--changed", "b"], 2),
        ({"components": {"a": FUNCTION, "j": JUDGE | {"when": "a > 0", "samples": 3}}}, [], 6),
        (
            {
                "components": {
                    "j": JUDGE
                    | {"for_each": "metadata.criteria", "scope": "group", "prompt": "{{ completions }}"}
                }
            },
            [],
            2,
        ),
    ],
)
def test_new_or_changed_components_need_rescore(store, again, spec, arguments, calls):
    group = checked("g", "10", "12", "00", "t1", metadata={"criteria": ["kind", "short"]})
    store.submit(group, rubric=Rubric(**FIRST))
    store.work(by_digit)
    with pytest.raises(InputError, match=f"pass --rescore to make up to {calls} calls"):
        again(spec, *arguments)
    assert store.count("groups") == 1


def test_another_model_behind_the_same_endpoint_is_a_change(store, again):
    spec = {"components": {"a": JUDGE}}
    store.submit(checked("g", "1", "0"), rubric=Rubric(**spec))
    store.sql("UPDATE lanes SET queue = 'rules'")
    store.work()
    store.sql("UPDATE scores SET fingerprint = 'large@0a', tokens = 9, cost = 1")
    with pytest.raises(InputError, match="up to 2 calls"):
        again(spec, model="small")
    assert again(spec).exit_code == 0
    assert store.sql("SELECT sum(tokens), sum(cost) FROM component_scores WHERE run = 'new'") == [(0, 0)]


def test_mistakes_are_named_and_store_nothing(store, again):
    store.submit(checked("g", "10"), rubric=Rubric(**FIRST))
    with pytest.raises(InputError, match="no final batch yet"):
        again(FIRST)
    store.work(by_digit)
    with pytest.raises(InputError, match="no rubric 'default', only other; choose one with --rubric"):
        again(FIRST, name="other")
    with pytest.raises(InputError, match="without `lengths`, which are required, since verl"):
        again(changed(advantage={"estimator": "gdpo", "convention": "verl"}))
    with pytest.raises(InputError, match="has no component 'c'"):
        again(FIRST, "--changed", "c")
    assert again(FIRST, "--rubric", "other", name="other").exit_code == 0
    with pytest.raises(InputError, match="'new' exists"):
        again(FIRST)
    assert store.shown("rubric", "new") == [("other",)]
