"""CPU time for a quick, passing rollout, over all the processes that take part, without start-up."""

import ast
import json
import re
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from statistics import mean, median
from typing import Any

import psutil

from ops.benchmarks.code.agreement import groups_in
from ops.benchmarks.code.peer_driver import cpu_seconds
from ops.harness.code_worker import DirectCodeWorker, direct_code_worker
from rewardline._workers.code.formats.extraction import program_in
from rewardline._workers.code.formats.reading import read_suite
from rewardline._workers.code.formats.suites import StdioSuite
from rewardline._workers.code.sandbox.walls import Interpreter, Walls

SpeedCase = dict[str, Any]
ROUNDS = 3
GROUP_SIZE = 8
_serial = count()


def distinct(program: str) -> str:
    """Identical programs would run only once."""
    return f"{program}\n# {next(_serial)}\n"


def quick_cases(worker: DirectCodeWorker, path: Path) -> list[SpeedCase]:
    """For each problem, a right program that needs under 20 ms, since a slow one would outweigh all else."""
    cases = []
    for group in groups_in(path):
        if True in group["labels"]:
            suite = read_suite(group["reference"], "python")
            program = program_in(group["completions"][group["labels"].index(True)], suite, "python")
            outcome = worker.outcome(program, group["reference"], cpu_seconds=0.1)
            used = re.search(r"CPU time: ([\d.]+)", outcome.detail or "")
            if outcome.score == 1 and used and float(used[1]) < 0.02:
                cases.append({"program": program, "reference": group["reference"]})
    return cases


def _with_calls(case: SpeedCase) -> SpeedCase | None:
    """EvalPlus takes arguments and results, so only tests that compare literals serve all three."""
    calls: tuple[list[Any], list[Any]] = [], []
    for node in ast.walk(ast.parse(case["reference"]["test"])):
        if isinstance(node, ast.Assert) and not isinstance(node.test, ast.Constant):
            test: Any = node.test
            try:
                calls[1].append(ast.literal_eval(test.comparators[0]))
                calls[0].append([ast.literal_eval(each) for each in test.left.args])
                if test.left.func.id != "candidate":
                    return None
            except (AttributeError, ValueError):
                return None
    return case | {"calls": repr(calls)}


def _tree_cpu_seconds() -> float:
    total = cpu_seconds()
    for process in psutil.Process().children(recursive=True):
        total += sum(process.cpu_times()[:4])
    return total


def _ours(worker: DirectCodeWorker, cases: list[SpeedCase], size: int) -> float:
    groups = cases * (1 if size > 1 else 4)
    started = _tree_cpu_seconds()
    for case in groups:
        futures = worker.start([distinct(case["program"]) for _ in range(size)], case["reference"])
        assert all(pending.result()[0].score == 1 for pending in futures)
    return (_tree_cpu_seconds() - started) / (len(groups) * size)


def _peer(python: Path, name: str, cases: list[SpeedCase]) -> float:
    command = [str(python), "-P", str(Path(__file__).with_name("peer_driver.py")), name]
    done = subprocess.run(command, input=json.dumps(cases * 2), capture_output=True, text=True, check=True)
    seconds, passed = json.loads(done.stdout.splitlines()[-1])
    assert passed >= 1.9 * len(cases), f"{name} passed only {passed} of {2 * len(cases)}"
    return float(seconds)


def _new_sandbox_for_each_test(python: Interpreter, cases: list[SpeedCase]) -> float:
    walls, started = Walls("bubblewrap", python, None, {}), cpu_seconds()
    with tempfile.TemporaryDirectory() as scratch:
        for case in cases:
            # As in a clean installation: the .pth files of this one could double the baseline.
            program = f"import site; site.setquit()\n{case['program']}"
            command = walls.wrapped([python.binary, "-I", "-S", "-c", program], "python", scratch)
            for given in _inputs(case):
                subprocess.run(command, input=given, capture_output=True, text=True, check=True, env={})
    return (cpu_seconds() - started) / len(cases)


def _inputs(case: SpeedCase) -> list[str]:
    suite = read_suite(case["reference"], "python")
    assert isinstance(suite, StdioSuite)
    return suite.inputs


def _table(
    title: str, worker: DirectCodeWorker, cases: list[SpeedCase], others: dict[str, Callable[[], float]]
) -> None:
    runs: dict[str, Callable[[], float]] = {
        f"rewardline, groups of {GROUP_SIZE}": lambda: _ours(worker, cases, GROUP_SIZE),
        "rewardline, groups of 1": lambda: _ours(worker, cases, 1),
    }
    rounds = [{name: run() for name, run in (runs | others).items()} for _ in range(ROUNDS)]
    print(f"\n{title}: CPU ms for a rollout, the median of {ROUNDS} rounds, and its ratio to each of ours")
    ms = {name: 1000 * median(each[name] for each in rounds) for name in rounds[0]}
    for name in ms:
        print(f"  {name:42}{ms[name]:8.2f}", *(f"{ms[name] / ms[ours]:7.2f}" for ours in runs), flush=True)


def speed(data: Path, peers: Path | None, python: str) -> None:
    with direct_code_worker(processes=1, python=python) as worker:
        functions = [
            each for case in quick_cases(worker, data / "humaneval.jsonl") if (each := _with_calls(case))
        ]
        checkers: dict[str, Callable[[], float]] = {}
        if peers:
            checkers["human-eval"] = lambda: _peer(peers, "human-eval", functions)
            checkers["EvalPlus"] = lambda: _peer(peers, "EvalPlus", functions)
        tests = mean(len(ast.literal_eval(case["calls"])[0]) for case in functions)
        _table(f"HumanEval, {len(functions)} problems, {tests:.1f} tests each", worker, functions, checkers)
        interpreter = Interpreter.at(python)
        for name, most in ("apps_stdio", 30), ("lcb_stdio", 40):
            scripts = quick_cases(worker, data / f"{name}.jsonl")[:most]
            tests = mean(len(_inputs(case)) for case in scripts)
            anew = {
                "a new bubblewrap and Python for each test": partial(
                    _new_sandbox_for_each_test, interpreter, scripts
                )
            }
            _table(f"{name}, {len(scripts)} problems, {tests:.1f} tests each", worker, scripts, {**anew})
