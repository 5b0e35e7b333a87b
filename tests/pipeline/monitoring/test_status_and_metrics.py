import json
import re
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from rewardline._pipeline.monitoring.prometheus import StoreCollector
from rewardline._pipeline.store.db.connection import StoreUnavailable
from rewardline._pipeline.store.fleet import heartbeats
from rewardline._pipeline.store.fleet.counters import add_to_counters
from rewardline._pipeline.store.queries import status
from rewardline.cli import _inspect
from rewardline.cli._metrics import metrics
from tests.support.operated_store import checked, samples

ROOT = Path(__file__).parents[3]
ODD_RUN = 'a "run"\n\\[bold]\x1b[2J'


def test_status_counts_each_state_and_orders_runs_by_activity(store, monkeypatch):
    store.scored(checked("done", "1"), checked("partial", "1", "crash"), checked("failed", "crash", step=1))
    store.scored(checked("g", "1"), run=ODD_RUN)
    store.submit(checked("scoring", "1", "2", step=3, split="eval"))
    store.add_single(checked("half", "1"), size=2)
    store.sql("UPDATE work SET created_at = created_at - 5000")
    report = json.loads(store.command(_inspect.status, "--json").output)
    assert [run["run"] for run in report["runs"]] == ["run", ODD_RUN]
    ones = ["assembling", "scoring", "done", "partial", "failed", "open_batches", "final_batches"]
    assert report["runs"][0].items() >= {"last_step": 3, "groups": 5, **dict.fromkeys(ones, 1)}.items()
    [lane] = report["backlog"]
    assert lane["due"] == 3 and 5000 <= lane["oldest_seconds"] < 6000
    assert "[bold]\\x1b[2J" in store.command(_inspect.status).output

    monkeypatch.setattr(status, "OUTCOMES_COUNTED", 2)
    assert "failed are of its last 2 groups" in store.command(_inspect.status, "run").output


def test_status_forgets_a_mended_failure_and_fits_a_narrow_terminal(store):
    store.scored(checked("g", "1", "crash"), run="experiment-12")
    store.scored(checked("g", "1", "2"), run="experiment-12")
    store.sql("UPDATE runs SET tokens = 123456789, cost = 123.5")
    [run] = json.loads(store.command(_inspect.status, "--json").output)["runs"]
    assert (run["done"], run["partial"], run["superseded"]) == (1, 0, 1)
    drawn = store.command(_inspect.status).output
    assert "123456789" in drawn and max(map(len, drawn.splitlines())) <= 80


def test_watch_follows_the_work_and_outlives_an_outage(store, monkeypatch):
    def unavailable(*_):
        raise StoreUnavailable("down")

    def events():
        with monkeypatch.context() as outage:
            outage.setattr(_inspect, "backlog", unavailable)
            yield
        yield store.work()
        raise KeyboardInterrupt

    store.submit(checked("g", "1"))
    coming = events()
    monkeypatch.setattr(_inspect, "time", SimpleNamespace(monotonic=lambda: 0, sleep=lambda _: next(coming)))
    done = store.command(_inspect.status, "--watch", "--json")
    first, second, third = map(json.loads, done.output.splitlines())
    assert (first["runs"][0]["done"], second, third["runs"][0]["done"]) == (0, {"error": "down"}, 1)
    assert done.exit_code == 0


def test_metrics_show_the_backlog_the_spend_and_the_counters(store):
    store.submit(checked("g", "1", "2"), run=ODD_RUN)
    store.sql("UPDATE work SET created_at = created_at - 5000")
    store.sql("INSERT INTO runs (name, budget_cost, tokens, cost) VALUES ('run', 10, 300, 2.5)")
    store.do(heartbeats.announce, "worker", "judge", "no endpoint answers")
    store.sql("UPDATE workers SET seen_at = seen_at + 1000")
    counted = {
        ("judge_calls", ("main", "429")): 4,
        ("judge_calls", ("calm", "200")): 1,
        ("scores", ("a", "scored")): 3,
        ("score_seconds_bucket", ("a", "0.1")): 2,
        ("score_seconds_bucket", ("a", "5")): 1,
        ("score_seconds_sum", ("a",)): 3.2,
    }
    store.do(add_to_counters, counted)
    found = samples(store.command(metrics).stdout)
    expected = {
        ("database_up",): 1,
        ("backlog", "a", "rules", ODD_RUN, "due"): 2,
        ("open_batches", ODD_RUN): 1,
        ("workers", "rules"): 0,
        ("workers", "judge"): 1,
        ("troubled_workers", "judge"): 1,
        ("run_tokens_total", "run"): 300,
        ("run_cost_total", "run"): 2.5,
        ("run_budget_cost", "run"): 10,
        ("judge_calls_total", "main", "429"): 4,
        ("judge_calls_total", "calm", "429"): 0,
        ("scores_total", "a", "timeout"): 0,
        ("leases_expired_total", "judge"): 0,
        ("score_seconds_bucket", "a", "0.05"): 0,
        ("score_seconds_bucket", "a", "2.5"): 2,
        ("score_seconds_bucket", "a", "+Inf"): 3,
        ("score_seconds_count", "a"): 3,
        ("score_seconds_sum", "a"): 3.2,
    }
    assert {key: found.get(key) for key in expected} == expected
    assert found["oldest_work_seconds", "a", "rules", ODD_RUN] >= 5000


def test_the_docs_and_the_alerts_name_the_metrics_that_exist(store):
    families = StoreCollector(lambda: store.database).collect()
    names = {family.name + "_total" * (family.type == "counter") for family in families}
    docs = (ROOT / "docs/reference/metrics.md").read_text()
    assert [name for name in names if f"`{name.removeprefix('rewardline_')}`" not in docs] == []
    [group] = yaml.safe_load((ROOT / "ops/prometheus/alerts.yml").read_text())["groups"]
    used = {name for rule in group["rules"] for name in re.findall(r"rewardline_\w+", rule["expr"])}
    assert used and {name.removesuffix("_bucket") for name in used} <= names


def test_the_alerts_fire_when_they_should():
    promtool = shutil.which("promtool") or pytest.skip("promtool is not installed")
    subprocess.run([promtool, "test", "rules", ROOT / "ops/prometheus/alerts_test.yml"], check=True)
