"""Prints how often the `math` rule and plain math-verify agree with the labels of sample groups."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from math_verify import parse, verify

from rewardline._pipeline.answers import BadReference, grade, warm_up

# Groups whose labels we hold to be wrong. Their rows count in the table all the same.
DOUBTFUL = {
    "math-3": r"`4:30 \text{ p.m.}` is labelled wrong for `\text{4:30 p.m.}`",
}


@dataclass(frozen=True)
class Case:
    group: str
    prompt: str
    reference: str
    completion: str
    label: bool


def ours(case: Case) -> bool:
    try:
        return grade(case.reference, case.completion, case.prompt).correct
    except BadReference:
        return False


def boxed(text: str) -> str:
    return rf"\boxed{{{text}}}"


GRADERS: dict[str, Callable[[Case], bool]] = {
    "rewardline": ours,
    "math-verify": lambda case: verify(parse(case.reference), parse(case.completion)),
    "reference boxed": lambda case: verify(parse(boxed(case.reference)), parse(case.completion)),
    "both boxed": lambda case: verify(parse(boxed(case.reference)), parse(boxed(case.completion))),
}


def read_cases(path: Path) -> list[Case]:
    with path.open(encoding="utf-8") as lines:
        groups = [json.loads(line) for line in lines]
    return [
        Case(group.get("id", ""), group["prompt"], group["reference"], completion, label)
        for group in groups
        if group.get("labels")
        for completion, label in zip(group["completions"], group["labels"], strict=True)
    ]


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="a folder of labelled .jsonl groups, or the parent of groups/"
    )
    folder = parser.parse_args().data
    paths = sorted(folder.glob("groups/*.jsonl")) or sorted(folder.glob("*.jsonl"))
    files = {path.stem: cases for path in paths if (cases := read_cases(path))}
    if not files:
        parser.error(f"{folder} holds no labelled groups")

    warm_up()
    seconds: dict[str, list[float]] = {name: [] for name in GRADERS}
    wrongly_accepted = dict.fromkeys(GRADERS, 0)
    print("Agreement (right answers refused / wrong answers accepted)\n")
    print_row("file", "completions", *GRADERS)
    print_row(*["---"] * (2 + len(GRADERS)))
    for file, cases in files.items():
        cells = []
        for name, grader in GRADERS.items():
            refused = accepted = 0
            for case in cases:
                started = time.perf_counter()
                verdict = grader(case)
                seconds[name].append(time.perf_counter() - started)
                refused += case.label and not verdict
                accepted += verdict and not case.label
            wrongly_accepted[name] += accepted
            cells.append(f"{1 - (refused + accepted) / len(cases):.1%} ({refused} / {accepted})")
        print_row(file, str(len(cases)), *cells)
    wrong = sum(not case.label for cases in files.values() for case in cases)
    print_row("wrong accepted", str(wrong), *(f"{n / max(wrong, 1):.2%}" for n in wrongly_accepted.values()))
    for title, summary in (("median", statistics.median), ("mean", statistics.fmean), ("slowest", max)):
        print_row(f"{title} time", "", *(f"{summary(times) * 1000:.2f} ms" for times in seconds.values()))
    for group, reason in DOUBTFUL.items():
        if rows := [case for cases in files.values() for case in cases if case.group == group]:
            disputed = sum(ours(case) != case.label for case in rows)
            print(f"\nDoubtful labels: {disputed} in {group}, where {reason}.")


if __name__ == "__main__":
    main()
