"""How many calls it takes to score what a replay cannot copy."""

from collections import Counter
from collections.abc import Mapping

from sqlalchemy import Connection

from rewardline._pipeline.analysis.replay.planning import ReplayPlan, pages
from rewardline._pipeline.rollouts.types import Rollout, Score
from rewardline._pipeline.scoring.conditions import for_scorer
from rewardline._pipeline.store.admin.replay import Change
from rewardline._pipeline.store.rows.rollouts import load_groups
from rewardline._pipeline.store.rows.scores import load_scores


def most_calls(connection: Connection, plan: ReplayPlan) -> Counter[tuple[str, str, str]]:
    """By component, type and reason. Stored verdicts, and gates on scores yet to come, make them fewer."""
    calls: Counter[tuple[str, str, str]] = Counter()
    for page in pages(member for member in plan.groups() if member.change.rescored):
        groups = load_groups(connection, [member.group_id for member in page])
        scores = load_scores(connection, [rollout.id for group in groups.values() for rollout in group])
        for member in page:
            for name, reason in member.change.rescored.items():
                key = name, member.change.rubric.components[name].type, reason
                calls[key] += _calls(member.change, name, groups[member.group_id], scores)
    return calls


def _calls(change: Change, name: str, group: list[Rollout], scores: Mapping[int, Mapping[str, Score]]) -> int:
    rubric, component = change.rubric, change.rubric.components[name]
    if change.rescored.keys().isdisjoint(rubric.gated_on[name]):
        seen = [for_scorer(rubric, name, each, scores[each.id]) for each in group]
        group = [each for each in seen if isinstance(each, Rollout)]
    jobs = [group] if component.whole_group and group else [[each] for each in group]
    return sum(map(component.calls, jobs))
