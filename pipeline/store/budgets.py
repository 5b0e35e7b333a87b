"""What each run has spent on judges, and which groups its budget still pays for.

A group is funded or refused whole, once, so that a budget never cuts through one.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, func, select, update

from pipeline.store.progress import lock_groups
from pipeline.store.sql import Record, among
from pipeline.store.tables import groups, lanes, runs, work
from pipeline.vocabulary import JUDGE_QUEUE

_LIMITED = select(runs).where(
    runs.c.name == bindparam("run"), runs.c.budget_tokens.is_not(None) | runs.c.budget_cost.is_not(None)
)
_UNDER_WAY = (
    select(func.count())
    .select_from(lanes.join(work).join(groups))
    .where(
        lanes.c.run == bindparam("run"),
        lanes.c.queue == JUDGE_QUEUE,
        work.c.holder.is_not(None),
        groups.c.funded,
    )
)
_CHARGE = (
    update(runs)
    .where(runs.c.name == bindparam("run"))
    .values({key: runs.c[key] + bindparam(f"more_{key}") for key in ("tokens", "cost", "jobs")})
)


@dataclass
class Spending:
    tokens: int = 0
    cost: float = 0
    jobs: int = 0


def charge(connection: Connection, spent: Mapping[str, Spending]) -> None:
    """Last in its transaction: every judge worker of a run waits for this row."""
    for run, more in sorted(spent.items()):
        connection.execute(
            _CHARGE, {"run": run, **{f"more_{key}": value for key, value in vars(more).items()}}
        )


def has_budget(connection: Connection, run: str) -> bool:
    return connection.execute(_LIMITED, {"run": run}).first() is not None


def fund(connection: Connection, run: str, jobs_by_group: Mapping[int, int]) -> dict[int, bool]:
    """Whether each group is paid for. One is left out while that depends on the cost of calls under way."""
    decided = {
        group.id: group.funded
        for group in lock_groups(connection, jobs_by_group).values()
        if group.funded is not None
    }
    account = connection.execute(_LIMITED.with_for_update(), {"run": run}).first()
    if account is None:
        return dict.fromkeys(jobs_by_group, True)
    affordable = _affordable_jobs(account)
    under_way = connection.execute(_UNDER_WAY, {"run": run}).scalar_one()
    new = []
    for group_id, jobs in jobs_by_group.items():
        if group_id not in decided and (not affordable or under_way < affordable):
            new.append(group_id)
            under_way += jobs
    connection.execute(update(groups).where(among(groups.c.id)).values(funded=bool(affordable)), {"ids": new})
    return decided | dict.fromkeys(new, bool(affordable))


def _affordable_jobs(account: Record) -> float:
    """How many jobs may be under way: 0 once the budget is spent."""
    pairs = [(account.budget_tokens, account.tokens), (account.budget_cost, account.cost)]
    left = [(limit - spent) / spent if spent else math.inf for limit, spent in pairs if limit is not None]
    # No more than have been seen, since the price of a job is known only from those.
    return float(max(1, account.jobs) * max(0, min(1, *left)))
