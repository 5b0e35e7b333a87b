"""The pool, with real child processes."""

from concurrent.futures import Future, wait

import pytest

from ops.harness.servers import eventually
from rewardline._pipeline.components.format import Format
from rewardline._pipeline.components.function import Function
from rewardline._pipeline.rollouts.function_sources import FunctionSource
from rewardline._pipeline.rollouts.types import Rollout
from rewardline._workers.rules.pool import Pool, RuleQueue
from rewardline._workers.rules.prints import BURST_BYTES, DROPPING, Allowance
from rewardline._workers.rules.process import Call
from rewardline._workers.rules.protocol import RuleSpec
from rewardline._workers.runtime.interface import Job

SOURCE = b"""
import os, pathlib, time
kept = []

def held(completion):
    if completion:
        pathlib.Path(completion, str(os.getpid())).touch()
        while not pathlib.Path(completion + ".go").exists():
            time.sleep(0.01)
    return 1

def leaky():
    kept.append(b"x" * 20 * 2**20)
    return len(kept)

def loud():
    print("word " * 100_000)
    return 1
"""


@pytest.fixture
def function(tmp_path):
    def queue(name, **options):
        component = Function(type="function", function=name, timeout=120)
        return RuleQueue(
            RuleSpec(name, component, FunctionSource(tmp_path, f"functions.py:{name}", SOURCE), **options)
        )

    return queue


def submit(pool, queue, *completions):
    calls = [Call(Job([Rollout(0, "p", each)]), Future()) for each in completions]
    for call in calls:
        call.pending.add_done_callback(queue.note_speed)
    pool.submit(queue, calls)
    return [call.pending for call in calls]


def scores(futures):
    return [each.result(60)[0].score for each in futures]


def test_quick_rules_finish_while_a_function_that_has_turned_slow_holds_its_processes(function, tmp_path):
    pool, held, gate = Pool(2), function("held"), tmp_path / "gate"
    gate.mkdir()
    assert scores(submit(pool, held, *[""] * 100)) == [1] * 100
    slow = submit(pool, held, *[str(gate)] * 20)
    eventually(lambda: len(list(gate.iterdir())) == 2)

    tags = RuleQueue(RuleSpec("format", Format(type="format", pattern="a"), FunctionSource(tmp_path)))
    assert scores(submit(pool, tags, *"ab" * 4)) == [1, 0] * 4
    assert scores(submit(pool, function("held"), "")) == [1]
    assert not wait(slow, 0).done and len(list(gate.iterdir())) == 2

    gate.with_suffix(".go").touch()
    assert scores(slow) == [1] * 20


def test_a_process_that_leaks_is_replaced_and_no_call_fails(function):
    kept = scores(submit(Pool(1), function("leaky", most_growth_mb=50), *"x" * 12))
    assert max(kept) < 12 and kept.count(1) >= 2


def test_a_cancelled_call_is_not_run(function, tmp_path):
    pool, held, gate = Pool(1), function("held"), tmp_path / "gate"
    gate.mkdir()
    first, cancelled, last = submit(pool, held, str(gate), str(tmp_path), "")
    cancelled.cancel()
    gate.with_suffix(".go").touch()
    assert scores([first, last]) == [1, 1]
    assert {each.name for each in tmp_path.iterdir()} == {"gate", "gate.go"}


def test_prints_are_passed_on_up_to_a_limit(function, capfd, monkeypatch):
    monkeypatch.setattr("rewardline._workers.rules.prints._allowance", Allowance())
    assert scores(submit(Pool(1), function("loud"), *"x" * 20)) == [1] * 20
    printed = capfd.readouterr().out
    assert printed.startswith("word word") and len(printed) < 1.1 * BURST_BYTES
    assert printed.count(DROPPING.decode()) == 1
