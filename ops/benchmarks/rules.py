"""The rate of a mixed step of the built-in rules, and how their time grows on degenerate text.

python -m ops.benchmarks.rules DATA [--rounds N] [--only rate|growth]

DATA is a folder with the five files that docs/benchmarks.md describes under "Other verifiers".
"""

import argparse
import itertools
import json
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ops.harness.deployment import Deployment, rubric
from ops.harness.servers import redis_server
from rewardline._pipeline.components.base import BuiltInRule
from rewardline._pipeline.components.registry import component_type
from rewardline._pipeline.rollouts.types import Failure, Rollout

FILES = {
    "match": "qa",
    "choice": "choice",
    "instructions": "ifeval",
    "tool_calls": "tool_calls",
    "json_schema": "json_schema",
    "repetition": "ifeval",
}
GROUPS, SIZE = 128, 8  # of each type
RUBRICS = {kind: rubric("grpo", rule={"type": kind}) for kind in FILES} | {
    "format": rubric("grpo", rule={"type": "format", "pattern": "boxed"})
}
PIECES = [
    *'a1 \n*[{<."-(好',
    *("a ", "A. ", "1. ", "1,", "a-", "a.", "* ", "<<", "***", "\n\n", "```", "Time ", "[1],", '{"a":'),
    *("Answer: ", "the answer is (A) ", r"\boxed{", r"\text{", "<answer>", "<think>", "f(a=1),"),
    *(
        "<tool_call>",
        '<tool_call>{"name": "f", "arguments": {"a": 1}}</tool_call>',
        "<function=f><parameter=",
    ),
]
SHORT, LONG = 25_000, 100_000


def mixed_step(data: Path) -> list[dict[str, Any]]:
    groups = []
    for kind, file in FILES.items():
        with (data / f"{file}.jsonl").open(encoding="utf-8") as lines:
            rows = [json.loads(line) for line in lines]
        groups += [
            {
                "prompt": row["prompt"],
                "completions": list(itertools.islice(itertools.cycle(row["completions"]), SIZE)),
                "reference": row["reference"],
                "metadata": {key: row[key] for key in ("choices", "tools") if key in row},
                "rubric": kind,
            }
            for row in (rows[at * len(rows) // GROUPS] for at in range(GROUPS))
        ]
    return groups


def measure_rate(data: Path, rounds: int) -> None:
    mixed = mixed_step(data)
    steps = {"mixed": mixed, "`format`": [group | {"rubric": "format"} for group in mixed]}
    rates: dict[str, list[float]] = {name: [] for name in steps}
    with (
        redis_server() as broker,
        tempfile.TemporaryDirectory() as folder,
        Deployment(folder, {"rubrics": RUBRICS}, "", "", f"{broker.url}/0") as stack,
    ):
        stack.start_workers("rules", "aggregator")
        with stack.client() as client:
            # In turn, so that a busy spell falls on both alike. The first round warms up.
            for step, name in enumerate(list(steps) * (1 + rounds)):
                groups, started = [group | {"step": step} for group in steps[name]], time.perf_counter()
                results = client.submit(groups).wait()
                rates[name].append(len(groups) * SIZE / (time.perf_counter() - started))
                assert all(reward is not None for result in results for reward in result.rewards)
    medians = {name: statistics.median(each[1:]) for name, each in rates.items()}
    print(f"| Step of {len(mixed) * SIZE:,} rollouts | Rollouts a second | Against `format` |\n|---|---|---|")
    for name, rate in medians.items():
        print(f"| {name} | {rate:,.0f} | {rate / medians['`format`']:.2f} |")


def every_instruction() -> dict[str, Any]:
    from rewardline._pipeline.components.instructions.references import CHECKS, parameters

    def example(key: str) -> Any:
        if key.endswith(("relation", "quantifier")):
            return "at least"
        if key in ("keywords", "keyword_list", "forbidden_words", "options"):
            return ["a"]
        if key.startswith(("num_", "n_", "nth_", "small_")) or key.endswith("frequency") or len(key) == 1:
            return 2
        return {"language": "en", "phrase": "Time flies fast"}.get(key, "a")

    arguments = [{key: example(key) for key in parameters(name)} for name in CHECKS]
    return {"instruction_id_list": list(CHECKS), "kwargs": arguments}


def growth_cases() -> Iterator[tuple[str, dict[str, Any], Any]]:
    yield "match", {"metric": "f1"}, "Paris"
    yield "choice", {}, "B"
    yield "instructions", {}, every_instruction()
    yield "tool_calls", {"python_calls": True}, [{"name": "f", "arguments": {"a": 1}}]
    yield "json_schema", {}, {"type": "array", "items": {"type": "integer"}}
    yield "repetition", {}, None


def cpu_seconds(rule: BuiltInRule, reference: Any, piece: str, length: int) -> float:
    rollout = Rollout(0, "Which?\nA. red\nB. blue", piece * (length // len(piece)) + "x", reference)
    started = time.process_time()
    score = rule.outcome("rule", rollout).score
    assert not isinstance(score, Failure), score
    return time.process_time() - started


def measure_growth() -> None:
    print(f"| Type | Slowest of {len(PIECES)} texts at 100 kB | Most growth from 25 kB (4 is linear) |")
    print("|---|---|---|")
    for kind, keys, reference in growth_cases():
        rule = component_type(kind).model_validate({"type": kind, **keys})
        assert isinstance(rule, BuiltInRule)
        cpu_seconds(rule, reference, "warm up ", 100)
        times = {
            piece: [min(cpu_seconds(rule, reference, piece, n) for _ in range(2)) for n in (SHORT, LONG)]
            for piece in PIECES
        }
        slowest = max(times, key=lambda piece: times[piece][1])
        growth = {piece: long / max(short, 0.001) for piece, (short, long) in times.items()}  # less is noise
        steepest = max(growth, key=growth.__getitem__)
        cells = f"{times[slowest][1] * 1000:.0f} ms, on {slowest!r} | {growth[steepest]:.1f}, on {steepest!r}"
        print(f"| `{kind}` | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=["rate", "growth"])
    options = parser.parse_args()
    if options.only != "growth":
        measure_rate(options.data, options.rounds)
    if options.only != "rate":
        measure_growth()


if __name__ == "__main__":
    main()
