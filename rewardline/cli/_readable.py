"""`score` for a person at a terminal: the first groups as tables, and what to look at next."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rich.text import Text

from rewardline._pipeline.rollouts.metrics import is_flat
from rewardline._pipeline.rollouts.results import GroupResult, first_error, rollouts_of
from rewardline._pipeline.rollouts.text import generated_text, prompt_text
from rewardline._pipeline.scoring.groups import CheckedGroup
from rewardline.cli._terminal import err, one_line, out, say, shown, table

GROUPS_SHOWN = 5
ROLLOUTS_SHOWN = 8
NARROWEST_TEXT = 16

GroupAndResult = tuple[CheckedGroup, GroupResult]


def print_groups(scored: Iterable[GroupAndResult]) -> None:
    count = 0
    for count, (group, result) in enumerate(scored, 1):
        if count <= GROUPS_SHOWN:
            _print_group(group, result)
    if count > GROUPS_SHOWN:
        say(f"... and {count - GROUPS_SHOWN} more groups\n", style="dim")


def _print_group(group: CheckedGroup, result: GroupResult) -> None:
    name = one_line(result.id, 40)
    out.print(
        Text.assemble((name, "bold"), "  ", one_line(prompt_text(group.prompt), out.width - len(name) - 2))
    )
    columns = ["#", *result.components, "reward", "advantage"]
    rows = [
        [
            at,
            *("failed" if one.errors[name] else _rounded(score) for name, score in one.scores.items()),
            "masked" if one.reward is None else _rounded(one.reward),
            _rounded(one.advantage),
        ]
        for at, one in enumerate(rollouts_of(result)[:ROLLOUTS_SHOWN])
    ]
    taken = sum(max(len(shown(cell)) for cell in column) + 3 for column in zip(columns, *rows, strict=True))
    if (room := out.width - taken) >= NARROWEST_TEXT:
        columns.append("completion")
        for row, completion in zip(rows, group.completions, strict=False):
            row.append(one_line(generated_text(completion), room, keep_end=True))
    drawn = table(columns, rows)
    for row_style, advantage in zip(drawn.rows, result.advantages or [], strict=False):
        row_style.style = "green" if advantage > 0 else "red" if advantage < 0 else None
    out.print(drawn)
    if (more := len(result.mask) - len(rows)) > 0:
        say(f"... and {more} more rollouts", style="dim")
    out.print()


def _rounded(value: float | None) -> float | None:
    return value if value is None or abs(value) < 0.001 else round(value, 3)


def show_command(run: str, group: str, step: int, split: str) -> str:
    """Runs may have one id in several steps and splits."""
    names = ["--"] * (run.startswith("-") or group.startswith("-")) + [run, group]
    where = ["--step", str(step)] + ["--split", split] * (split != "train")
    return shlex.join(["rewardline", "show", *(where + names if "--" in names else names + where)])


@dataclass
class NextSteps:
    run: str
    failed: str | None = None
    widest: tuple[float, str] = (-1, "")
    groups: int = 0
    flat: int = 0

    def noting(self, scored: Iterable[GroupAndResult]) -> Iterator[GroupAndResult]:
        for group, result in scored:
            self.groups, self.flat = self.groups + 1, self.flat + is_flat(result)
            rewards = [each for each in result.rewards if each is not None] or [0]
            if (spread := max(rewards) - min(rewards)) > self.widest[0]:
                self.widest = spread, show_command(self.run, result.id, group.step, group.split)
            if not self.failed and result.status != "done" and any(map(first_error, rollouts_of(result))):
                self.failed = show_command(self.run, result.id, group.step, group.split)
            yield group, result

    def print(self, written: bool) -> None:
        if self.flat:
            err.print(f"{self.flat} of {self.groups} groups have only advantages of 0, so they teach nothing")
        spread, widest = self.widest
        steps = {
            "see why a rollout failed": self.failed,
            "read the group whose rewards differ most" if spread > 0 else "read a group": (
                widest != self.failed and widest
            ),
            "browse the run": "rewardline view",
            "save the results": not written
            and f"rewardline export {shlex.quote(self.run)} --out results.jsonl",
        }
        err.print("\nNext:", style="bold")
        for why, command in steps.items():
            if command:
                err.print(
                    Text.assemble("  ", (shown(command), "cyan"), (f"  # {why}", "dim")), soft_wrap=True
                )
