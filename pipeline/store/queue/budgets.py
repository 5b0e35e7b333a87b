"""What each run has spent on judges, and which groups its budget still pays for.

A group is funded or refused whole, once, so that a budget never cuts through one. What a funded group
will cost in the end, with its gated work and the rollouts yet to come, is projected from those before it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, Text, bindparam, exists, false, func, select, update

from rewardline._pipeline.common.worker_kinds import JUDGE_QUEUE
from rewardline._pipeline.store.db.dialects import Record, in_ids, now
from rewardline._pipeline.store.db.tables import groups, lanes, rollouts, runs, work
from rewardline._pipeline.store.queue.work import lock_groups

_run = bindparam("run", type_=Text)
_LIMITED = select(runs).where(
    runs.c.name == _run, runs.c.budget_tokens.is_not(None) | runs.c.budget_cost.is_not(None)
)
_CHARGE = (
    update(runs)
    .where(runs.c.name == _run)
    .values({key: runs.c[key] + bindparam(f"more_{key}") for key in ("tokens", "cost")})
)
_judged = select(work.c.group_id).join(lanes).where(lanes.c.run == _run, lanes.c.queue == JUDGE_QUEUE)
_UNDER_WAY = select(func.coalesce(func.sum(groups.c.size), 0)).where(
    groups.c.id.in_(_judged), groups.c.funded
)
_arrived = select(func.count(rollouts.c.position)).where(rollouts.c.group_id == groups.c.id).scalar_subquery()
_YET_TO_COME = select(func.coalesce(func.sum(groups.c.size - _arrived), 0)).where(
    groups.c.assembling_at.is_not(None), groups.c.run == _run, groups.c.funded, groups.c.id.not_in(_judged)
)


@dataclass
class Spending:
    tokens: int = 0
    cost: float = 0


def charge(connection: Connection, spent: Mapping[str, Spending]) -> None:
    """Last in its transaction: every judge worker of a run waits for this row."""
    for run, more in sorted(spent.items()):
        connection.execute(_CHARGE, {"run": run, "more_tokens": more.tokens, "more_cost": more.cost})


def has_budget(connection: Connection, run: str) -> bool:
    return connection.execute(_LIMITED, {"run": run}).first() is not None


def fund(connection: Connection, run: str, group_ids: Sequence[int]) -> dict[int, bool]:
    """Whether each group is paid for. One is left out while that depends on the cost of work under way."""
    locked = lock_groups(connection, group_ids)
    account = connection.execute(_LIMITED.with_for_update(), {"run": run}).first()
    if account is None:
        return dict.fromkeys(group_ids, True)
    under_way = int(connection.execute(_UNDER_WAY, {"run": run}).scalar_one())
    committed = account.funded_rollouts
    judged = committed - under_way - int(connection.execute(_YET_TO_COME, {"run": run}).scalar_one())
    spent = _share_spent(account)

    new: dict[int, bool] = {}
    for group in (group for group in locked.values() if group.funded is None):
        affordable = spent * committed < max(1, judged)
        # No more under way than have been judged, since the price is known only from those.
        if affordable and under_way < max(1, judged):
            new[group.id] = True
            under_way, committed = under_way + group.size, committed + group.size
        elif spent >= 1 or not under_way:
            new[group.id] = False
    for funded in set(new.values()):
        ids = [group_id for group_id in new if new[group_id] == funded]
        connection.execute(update(groups).where(in_ids(groups.c.id)).values(funded=funded), {"ids": ids})
    connection.execute(update(runs).where(runs.c.name == run).values(funded_rollouts=committed))
    return {group.id: group.funded for group in locked.values() if group.funded is not None} | new


def funded_work_is_due(connection: Connection, lane_id: int) -> bool:
    due = work.c.lane_id == lane_id, work.c.blocked == false(), work.c.due_at <= now()
    return bool(
        connection.scalar(select(exists().select_from(work.join(groups)).where(*due, groups.c.funded)))
    )


def _share_spent(account: Record) -> float:
    pairs = [(account.tokens, account.budget_tokens), (account.cost, account.budget_cost)]
    return float(max(spent / limit for spent, limit in pairs if limit is not None))
