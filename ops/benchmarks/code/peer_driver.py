"""Run by the peers' interpreter: a checker's CPU time for each case of a file, children included."""

import json
import resource
import sys
from importlib import import_module
from typing import Any


def cpu_seconds() -> float:
    usages = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    return sum(each.ru_utime + each.ru_stime for each in usages)


def human_eval(module: Any, case: dict[str, Any]) -> bool:
    return bool(module.check_correctness(case["reference"] | {"task_id": ""}, case["program"], 3.0)["passed"])


def evalplus(module: Any, case: dict[str, Any]) -> bool:
    inputs, expected = case["calls"]
    program, entry = case["reference"]["prompt"] + case["program"], case["reference"]["entry_point"]
    status, _ = module.untrusted_check(
        "humaneval", program, inputs, entry, expected, 0, [0.1] * len(inputs), True
    )
    return bool(status == "pass")


if __name__ == "__main__":
    check, name = {
        "human-eval": (human_eval, "human_eval.execution"),
        "EvalPlus": (evalplus, "evalplus.eval"),
    }[sys.argv[1]]
    peer, cases = import_module(name), json.load(sys.stdin)
    for each in cases:
        each["calls"] = import_module("ast").literal_eval(each["calls"])
    check(peer, cases[0])
    started = cpu_seconds()
    passed = sum(check(peer, each) for each in cases)
    print(json.dumps([(cpu_seconds() - started) / len(cases), passed]))
