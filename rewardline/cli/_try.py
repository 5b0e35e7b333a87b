"""The command that scores one group where prints and breakpoints work."""

import sys
from bdb import BdbQuit
from graphlib import TopologicalSorter
from itertools import chain, repeat
from pathlib import Path
from textwrap import indent
from typing import Any

import click

from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.config.file import Config
from rewardline._pipeline.config.loading import load_config
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.files.checked_file import checked_file, rollouts_of
from rewardline._pipeline.rollouts.text import generated_text, prompt_text
from rewardline._pipeline.rollouts.types import Failure, Rollout, Score
from rewardline._pipeline.scoring.advantages import group_advantages
from rewardline._pipeline.scoring.groups import CheckedGroup
from rewardline._pipeline.scoring.rewards import rewards_of
from rewardline.cli._score import column_option
from rewardline.cli._terminal import config_option, one_line, out, say, shown, table


@click.command("try")
@click.argument("file", type=Path)
@config_option
@click.option(
    "--line", type=click.IntRange(1), metavar="N", help="The group on this line. Default: the first."
)
@column_option
def try_group(file: Path, config_path: Path, line: int | None, columns: dict[str, str]) -> None:
    """Score one group of FILE in this process, so that prints and breakpoints work, and show each step.

    It starts no workers and stores no run. Exit code 1: some rollouts failed.
    """
    from rewardline._workers.runtime.tryout import Tryout

    config = load_config(config_path)
    place, group = _chosen(file, config, columns, line)
    rubric, rollouts = config.sections.rubrics[group.rubric], rollouts_of(group)
    _say(f"{place}: {len(rollouts)} rollouts, under the rubric {group.rubric}", "bold")
    _say(f"prompt: {one_line(prompt_text(group.prompt), out.width - 8)}")
    if group.reference is not None:
        _say(f"reference: {one_line(str(group.reference), out.width - 11)}")
    for each in rollouts:
        _say(f"#{each.id}  {one_line(generated_text(each.completion), out.width - 8, keep_end=True)}")
    with Tryout(config, rubric, rollouts) as tryout:
        for name in TopologicalSorter(rubric.needs).static_order():
            _say(f"\n{_heading(config, rubric, name)}", "bold")
            try:
                for rollout, rows in tryout.score(name):
                    _show_score(
                        rollout, rows, rubric.components[name].timeout if name in rubric.functions else None
                    )
            except BdbQuit:
                raise click.Abort from None
    sys.exit(0 if _show_rewards(rubric, rollouts, list(tryout.scores.values())) else 1)


def _chosen(
    file: Path, config: Config, columns: dict[str, str], line: int | None
) -> tuple[str, CheckedGroup]:
    with checked_file(file, config, columns) as (spool, grouper):
        # Only a file with one rollout a line has `lines`.
        for (place, group), lines in zip(spool.placed(), chain(grouper.lines(), repeat([])), strict=False):
            if line is None or line in lines or place.rpartition(":")[2] == str(line):
                return place, group
    raise InputError(f"--line: {file} has no group on line {line}")


def _heading(config: Config, rubric: Rubric, name: str) -> str:
    component = rubric.components[name]
    facts = [config.function_fingerprint(each) if (each := component.function_used) else component.type]
    facts += [f"weight {shown(component.weight)}", *([f"when {component.when}"] if component.when else [])]
    return f"{name} ({', '.join(facts)})"


def _show_score(rollout: Rollout, rows: list[dict[str, Any]], timeout: float | None) -> None:
    first = rows[0]
    values = [
        (f"{output} " if (output := row["component"].partition(".")[2]) else "")
        + ("does not apply" if row["score"] is None else shown(row["score"]))
        + (f", by turn {row['turn_scores']}" if row["turn_scores"] else "")
        for row in rows
    ]
    _say(f"#{rollout.id}  {first['error'] or '; '.join(values)}", "red" if first["error"] else None)
    if first["detail"]:
        _say(indent(first["detail"].rstrip(), "    "), "dim")
    if timeout and (first["latency"] or 0) > timeout:
        _say(
            f"    it took {first['latency']:.1f} s, and a worker would stop it after {timeout:g} s", "yellow"
        )


def _show_rewards(rubric: Rubric, rollouts: list[Rollout], scores: list[dict[str, Score]]) -> bool:
    """Returns whether nothing failed."""
    rewards = rewards_of(rubric, scores, rollouts, rollouts[0].step)
    columns = {name: [row.get(name) for row in rewards.values] for name in rubric.weights}
    lengths = [each.length for each in rollouts]
    advantages = group_advantages(rubric.advantage, rewards.totals, columns, rewards.weights, lengths).scalar
    rows = [
        [
            at,
            *("failed" if isinstance(score := scores[at][name], Failure) else score for name in columns),
            "masked" if reward is None else reward,
            advantages[at],
        ]
        for at, reward in enumerate(rewards.totals)
    ]
    _say("")
    out.print(table(["#", *columns, "reward", "advantage"], rows))
    for at, error in enumerate(rewards.errors):
        if error:
            _say(f"#{at}  {error}", "red")
    if rubric.advantage.batch_norm:
        _say("These advantages are the group's own. In a run, they are then scaled over the batch.", "dim")
    return rewards.status == "done"


def _say(text: str, style: str | None = None) -> None:
    sys.stdout.flush()  # what a function has printed comes first
    say(text, style)
