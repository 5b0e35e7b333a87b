"""The failures that the views show for a run: those in each group's latest version and latest batch."""

from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, and_, exists, func, select, tuple_

from rewardline._pipeline.rollouts.results import Status
from rewardline._pipeline.store.db.dialects import Record
from rewardline._pipeline.store.db.tables import batches, groups, members, rollouts, runs, scores

KEY = ("run", "split", "step", "name")
GROUPS_IN_A_PAGE = 1000
_NO_FAILURE: Status = "done"

_newer, _later = groups.alias(), members.alias()
superseded = exists().where(*(_newer.c[key] == groups.c[key] for key in KEY), _newer.c.id > groups.c.id)
in_later_batch = exists().where(_later.c.group_id == members.c.group_id, _later.c.id > members.c.id)


@dataclass(frozen=True)
class Selection:
    """Which of a run's failures are meant. No `kinds` means all."""

    run: str
    step: int | None = None
    split: str | None = None
    kinds: tuple[str, ...] = ()
    setup: str | None = field(default=None, compare=False)
    """Under which a retry scores them. None keeps that of each group."""

    def score_failed(self) -> list[ColumnElement[bool]]:
        """A rollout that never arrived has nothing to score."""
        kind = scores.c.error_kind
        arrived = [rollouts.c.position.is_not(None), rollouts.c.completion.is_not(None)]
        return [*arrived, kind.in_(self.kinds) if self.kinds else kind.is_not(None)]

    def member_failed(self) -> ColumnElement[bool]:
        """For a row of `members` and `groups` that is known to be the run's."""
        wanted = {"split": self.split, "step": self.step}
        place = [groups.c[key] == value for key, value in wanted.items() if value is not None]
        failure = select(scores.c.component).join_from(scores, rollouts)
        found = failure.where(rollouts.c.group_id == groups.c.id, *self.score_failed()).correlate(groups)
        return and_(*place, members.c.status != _NO_FAILURE, ~superseded, ~in_later_batch, found.exists())

    def failed_members(self, *columns: Any) -> Select[*tuple[Any, ...]]:
        final = batches.c.finished_at.is_not(None)
        joined = select(*columns).select_from(groups.join(members).join(batches))
        return joined.where(groups.c.run == self.run, final, self.member_failed())


def failed_groups(connection: Connection, wanted: Selection, after: Record | None = None) -> list[Record]:
    """A page of them, in key order, each with its `batch_id`."""
    key = list(groups.c["split", "step", "name"])
    page = wanted.failed_members(*key, members.c.batch_id).order_by(*key).limit(GROUPS_IN_A_PAGE)
    return list(connection.execute(page.where(tuple_(*key) > tuple_(*after[:3])) if after else page))


def failure_counts(connection: Connection, wanted: Selection) -> list[Record]:
    """By component and kind: how many, and one of the errors."""
    key = scores.c["component", "error_kind"]
    failed = rollouts.c.group_id.in_(wanted.failed_members(groups.c.id).correlate(None))
    counts = select(*key, func.count(), func.min(scores.c.error)).join_from(rollouts, scores)
    return list(
        connection.execute(counts.where(failed, *wanted.score_failed()).group_by(*key).order_by(*key))
    )


def budget_is_spent(connection: Connection, run: str) -> bool:
    spent = (runs.c.tokens >= runs.c.budget_tokens) | (runs.c.cost >= runs.c.budget_cost)
    return bool(connection.scalar(select(exists().where(runs.c.name == run, spent))))
