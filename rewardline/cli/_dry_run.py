"""`score --dry-run`: the questions and the bill. It writes nothing, not even an empty store."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

import click

from rewardline._pipeline.common.settings import Settings
from rewardline._pipeline.components.judge import Judge
from rewardline._pipeline.config.file import Config
from rewardline._pipeline.config.lint import traps
from rewardline._pipeline.files.checked_file import rollouts_of
from rewardline._pipeline.files.spool import Spool
from rewardline._pipeline.rollouts.types import Verdict
from rewardline._pipeline.store.db.connection import COMMAND_SILENCE_SECONDS, Database
from rewardline._pipeline.store.db.migrate import refuse_newer, revision
from rewardline._pipeline.store.rows.verdicts import find_verdicts
from rewardline._workers.judge.estimate import FindVerdicts, JudgeEstimate
from rewardline.cli._progress import progress
from rewardline.cli._questions import print_question
from rewardline.cli._terminal import out, say, table

_COUNTS = ("calls", "gated", "stored", "repeated", "input_tokens", "unaskable")
_COLUMNS = ("calls", "stored", "input_tokens", "cost", "max_cost")


def dry_run(config: Config, spool: Spool, as_json: bool) -> int:
    """Returns the exit code."""
    report = _report(config, spool)
    if as_json:
        click.echo(json.dumps(report))
    else:
        _print(report, config)
    return 1 if report["unaskable"] else 0


def _report(config: Config, spool: Spool) -> dict[str, Any]:
    sections, counted = config.sections, set[tuple[str, int]]()
    estimates: dict[str, list[JudgeEstimate]] = {}
    groups = rollouts = 0
    with _verdicts() as find, progress("groups counted", lambda: groups):
        for _, group in spool.placed():
            if group.rubric not in estimates:
                estimates[group.rubric] = [
                    JudgeEstimate(sections, group.rubric, name, each, counted=counted)
                    for name, each in sections.rubrics[group.rubric].components.items()
                    if isinstance(each, Judge)
                ]
            groups, rollouts = groups + 1, rollouts + len(group.completions)
            # Negative ids, since a verdict under `cache: false` is stored under its rollout's.
            own = rollouts_of(group, -rollouts)
            for estimate in estimates[group.rubric]:
                estimate.add(str(group.id), own, find)
    judges = [each.as_dict() for own in estimates.values() for each in own]
    costs = {key: [each[key] for each in judges] for key in ("cost", "max_cost")}
    return {
        "groups": groups,
        "rollouts": rollouts,
        **{key: sum(each[key] for each in judges) for key in _COUNTS},
        **{key: None if None in each else sum(each, 0.0) for key, each in costs.items()},
        "judges": judges,
        "not_counted": sorted(
            {
                name
                for rubric in estimates
                for name, each in sections.rubrics[rubric].components.items()
                if not isinstance(each, Judge) and any(section != "functions" for _, section, _ in each.uses)
            }
        ),
        "warnings": traps(config),
    }


@contextmanager
def _verdicts() -> Iterator[FindVerdicts]:
    with closing(Database(Settings.from_environment().database_url, COMMAND_SILENCE_SECONDS)) as database:
        schema = None if database.file and not database.file.exists() else revision(database)
        refuse_newer(database, schema)

        def find(requests: Collection[str], fingerprints: Collection[str]) -> Mapping[str, Verdict]:
            if not (schema and requests):
                return {}
            with database.read() as connection:
                return find_verdicts(connection, requests, fingerprints)

        yield find


def _print(report: dict[str, Any], config: Config) -> None:
    judges = report["judges"]
    several = len({each["rubric"] for each in judges}) > 1
    named = {f"{each['rubric']}: " * several + each["component"]: each for each in judges}
    for name, judge in named.items():
        if question := judge["question"]:
            print_question(f"the first question for {name}, about group {question['group']}", question)
            out.print()
    if judges:
        rows = {**named, "(all)": report} if len(named) > 1 else named
        out.print(
            table(["judge", *_COLUMNS], ([name, *map(each.get, _COLUMNS)] for name, each in rows.items()))
        )
        out.print()
    for line in _notes(report, named, config):
        say(line)
    say(f"dry run of {report['groups']} groups, {report['rollouts']} rollouts: nothing was called or queued")


def _notes(report: dict[str, Any], judges: dict[str, Any], config: Config) -> Iterator[str]:
    if not judges:
        yield "no judge would be asked: calls 0, stored 0, input_tokens 0, cost 0"
    for name, judge in judges.items():
        if judge["gated"]:
            yield f"{name}: at most; {judge['gated']} of these calls wait on a `when`, which may stop them"
        if judge["repeated"]:
            yield f"{name}: {judge['repeated']} more questions repeat another, and share its call"
        if judge["cost"] is None:
            yield f"{name}: to see the cost, give each of its endpoints a `price`"
        elif judge["max_cost"] is None:
            yield f"{name}: to see max_cost, limit its replies with `params: {{max_tokens: N}}`"
        if judge["unaskable"]:
            yield f"error: {name}: cannot be asked about {judge['unaskable']} rollouts: {judge['error']}"
    if report["calls"]:
        yield "cost is for the questions, and max_cost adds the longest replies allowed."
        yield "Tokens are estimated, and retries and hedged calls are not counted."
    if budget := config.sections.budget:
        for key, limit in {"cost": budget.cost, "input_tokens": budget.tokens}.items():
            if limit and (report[key] or 0) > limit:
                yield f"warning: {key} is above the run's `budget` of {limit:g}"
    if report["not_counted"]:
        yield f"not counted, since they are services or reward models: {', '.join(report['not_counted'])}"
    yield from (f"warning: {each}" for each in report["warnings"])
