import json
import math
import re
import statistics
from itertools import combinations

import pandas as pd
import pytest

from ops.benchmarks.record.simulated_run import Simulation
from rewardline import InputError, evaluation
from rewardline._pipeline.analysis.evaluation.statistics import mean_with_interval, pass_at
from rewardline._pipeline.config.rubric import Rubric
from rewardline.cli._evaluate import compare, evaluate
from tests.support.operated_store import FUNCTION, checked
from tests.support.shared import CHECKOUT


@pytest.fixture
def record(store, monkeypatch):
    monkeypatch.setenv("REWARDLINE_DATABASE_URL", store.url)
    store.scored(checked("a", "5", "5"))  # superseded
    store.scored(
        checked("a", "1", "0", "0", "1", prompt="p", metadata={"topic": {"name": "x"}}),
        checked("b", "1", "1", prompt="q", metadata={"topic": {"name": 7}}),
        checked("c", "0", "timeout", "0", prompt="r"),
    )
    store.scored(checked("d", "crash", prompt="s", step=1, split="test"))
    return store


def test_the_summary_of_a_small_run(record):
    record.submit(checked("unscored", "9"))
    test, _, train, reward = evaluation.summary("run", k=[1, 3])
    assert train == pytest.approx(
        {"split": "train", "component": "a", "groups": 3, "rollouts": 9, "scored": 8}
        | {"mean": 0.5, "low": 0.5 - 1.242069, "high": 0.5 + 1.242069, "std": statistics.stdev([0, 1] * 4)}
        | {"flat_rate": 2 / 3, "failure_rate": 1 / 9, "mask_rate": 1 / 9, "pass@1": 0.5, "pass@3": 1}
        | dict.fromkeys(["latency", "latency_p95", "tokens", "cost"]),
        abs=1e-6,
    )
    assert reward == train | {"component": "(reward)"}
    assert (test["groups"], test["mean"], test["pass@1"], test["failure_rate"]) == (0, None, None, 1)


def test_any_metadata_key_and_a_choice_of_groups(record):
    rows = evaluation.summary("run", by=["topic.name", "component"], last_step=0)
    assert [(row["metadata.topic.name"], row["mean"]) for row in rows[::2]] == [(7, 1), ("x", 0.5), (None, 0)]
    assert rows.to_frame()["rollouts"].tolist() == [2, 2, 4, 4, 3, 3]
    assert [row["rollouts"] for row in evaluation.summary("run", by=[], split="test")] == [1, 1]


def test_failures_by_kind_with_their_lengths(record):
    broken = Rubric(components={"a": FUNCTION | {"on_failure": 1}}, reward="1 / a")
    record.scored(checked("e", "0", "2", "crash", step=2, lengths=[10, 20, 30]), rubric=broken)
    columns = [
        "component",
        "kind",
        "failure_rate",
        "mask_rate",
        "failed_length",
        "scored_length",
        "length_unit",
    ]
    assert evaluation.failures("run", split="train", last_step=0).to_frame()[columns].values.tolist() == [
        ["a", "timeout", 1 / 9, 1 / 9, 7, 1, "characters"]
    ]
    assert evaluation.failures("run", first_step=2).to_frame()[columns].values.tolist() == [
        ["a", "crash", 1 / 3, 0, 30, 15, "tokens"],
        ["(reward)", "invalid", 1 / 3, 1 / 3, 10, 25, "tokens"],
    ]


def test_two_runs_compare_on_their_common_prompts(record):
    record.scored(*(checked(each, "1", prompt=each) for each in ("p", "r", "new")), run="other")
    [row] = [each for each in evaluation.compare("run", "other") if each["component"] == "a"]
    assert [row[key] for key in ("prompts", "first", "second", "difference")] == [2, 0.25, 1, 0.75]
    assert row["high"] == pytest.approx(0.75 + 12.706205 * 0.25)
    assert json.loads(record.command(compare, "run", "other", "--json").stdout) == evaluation.compare(
        "run", "other"
    )


def test_the_command_prints_tables_or_json(record):
    printed = json.loads(record.command(evaluate, "run", "--by", "split,step", "--json").stdout)
    by = ["split", "step"]
    assert printed == {"summary": evaluation.summary("run", by), "failures": evaluation.failures("run", by)}
    assert re.search(r"train +a +3 +0\.5 +-0\.7421 +1\.742", record.command(evaluate, "run").stdout)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: evaluation.summary("none"), "no run 'none'"),
        (lambda: evaluation.summary("run", by="tpoic"), "no group of run 'run' has 'metadata.tpoic'"),
        (lambda: evaluation.summary("run", split="val"), "no scored group of that split"),
        (lambda: evaluation.summary("run", k=0), "k: should be"),
        (lambda: evaluation.summary("run", first_step="1"), "a step should be"),
        (lambda: evaluation.compare("run", "run", split="test"), "no scored `prompt_id` in common"),
    ],
)
def test_a_mistake_is_named(record, ask, message):
    with pytest.raises(InputError, match=message):
        ask()


def test_the_documented_sql_gives_the_same_figures(store, monkeypatch):
    monkeypatch.setenv("REWARDLINE_DATABASE_URL", store.url)
    Simulation(hacked=True, steps=2, groups=12).store(store.database, "exp-1")
    Simulation(hacked=False, steps=1, groups=12).store(store.database, "exp-2")
    queries = re.findall(r"```sql\n(.*?)```", (CHECKOUT / "docs/guides/sql-queries.md").read_text(), re.S)
    with store.database.read() as connection:
        means, failures, costs, common = (
            connection.exec_driver_sql(each).mappings().all() for each in queries
        )

    def check(found, expected, *keys):
        assert found
        for row in found:
            [twin] = [each for each in expected if all(each[key] == row[key] for key in keys)]
            shared = [name for name in row if name not in keys and twin.get(name) is not None]
            assert [float(row[name]) for name in shared] == pytest.approx([twin[name] for name in shared])

    by_step = evaluation.summary("exp-1", by="step", k=2)
    check(means, [row | {"cell": row["step"]} for row in by_step], "cell", "component")
    by_size = store.sql(queries[0].replace("step AS cell", "metadata ->> 'large' AS cell"))
    expected = [
        row["mean"] for row in evaluation.summary("exp-1", by="large") if row["component"] != "(reward)"
    ]
    assert [row[3] for row in by_size] == pytest.approx(expected)
    assert means[0]["standard_error"] * 2.068658 == pytest.approx(by_step[0]["high"] - by_step[0]["mean"])
    check(failures, evaluation.failures("exp-1", by=[]), "component", "kind")
    check(costs, evaluation.summary("exp-1", by=[]), "component")
    check(
        common, [row for row in evaluation.compare("exp-1", "exp-2", by=[]) if row["component"] == "(reward)"]
    )


def test_pass_at_k_is_the_share_of_subsets_with_a_success():
    for k in (1, 3, 6):
        exact = [statistics.mean(map(any, combinations([1] * c + [0] * (6 - c), k))) for c in range(7)]
        assert pass_at(k, pd.Series([6] * 7), pd.Series(range(7))).tolist() == pytest.approx(exact)


@pytest.mark.parametrize(("count", "t"), [(5, 2.776445), (6, 2.570582), (31, 2.042272)])
def test_the_interval_is_students(count, t):
    values = pd.Series(range(count))
    [row] = mean_with_interval(values.groupby([0] * count)).to_dict("records")
    assert (row["high"] - row["mean"]) / (values.std() / math.sqrt(count)) == pytest.approx(t, abs=4e-4)


def test_pass_at_k_counts_a_failure_that_the_rubric_scores(store, monkeypatch):
    monkeypatch.setenv("REWARDLINE_DATABASE_URL", store.url)
    rubric = Rubric(components={"a": FUNCTION | {"on_failure": {"timeout": 0}}})
    store.scored(checked("g", "1", "0", "0", "timeout", "crash"), rubric=rubric)
    assert [(row["pass@1"], row["pass@4"]) for row in evaluation.summary("run", k=[1, 4])] == [(0.25, 1)] * 2
