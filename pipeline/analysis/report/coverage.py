"""What the report could not see: groups that are not scored yet, masked rollouts, and checks not made."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from sqlalchemy import Connection

from rewardline._pipeline.analysis.evaluation.loading import Run, RunFilter
from rewardline._pipeline.analysis.report.trends import MOST_MISSING
from rewardline._pipeline.analysis.report.warnings import Check
from rewardline._pipeline.store.queries.evaluation import count_groups
from rewardline._pipeline.store.queries.status import open_batches


def caveats(connection: Connection, choice: RunFilter, run: Run, checks: Sequence[Check]) -> Iterator[str]:
    """Any of these rules out an all-clear."""
    if (sent := count_groups(connection, choice)) > len(run.groups):
        yield (
            f"The run is unfinished: {sent - len(run.groups):,} of its {sent:,} groups are still waiting for "
            "rollouts or scores, and are left out."
        )
    elif choice.last_step is None and open_batches(connection)[run.name]:
        yield "The run is unfinished: a batch is still open."
    if (masked := run.rollouts["reward"].isna().mean()) == 1:
        yield "Every rollout is masked, so this run teaches nothing."
    elif masked > MOST_MISSING:
        yield f"{masked:.1%} of the rollouts are masked, and the policy learns nothing from those."
    if gaps := [check for check in checks if check.result == "not checked"]:
        first = gaps[0]
        example = (
            f"For {first.subject}, {first.text}" if first.subject else first.text[0].upper() + first.text[1:]
        )
        yield f"{len(gaps)} of the checks for reward hacking could not be made. {example}."


def check_rows(checks: Sequence[Check]) -> dict[str, dict[tuple[str, str], list[str]]]:
    """By question, the subjects that share a result and a reason."""
    rows: dict[str, dict[tuple[str, str], list[str]]] = defaultdict(lambda: defaultdict(list))
    for check in checks:
        reason = "" if check.result == "warning" else check.text  # a warning stands at the top
        rows[check.question][check.result, reason].append(check.subject)
    return rows
