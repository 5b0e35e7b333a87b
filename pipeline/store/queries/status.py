"""What `status`, `show` and the metrics report."""

from collections import Counter, defaultdict
from typing import Any, get_args

from sqlalchemy import (
    ColumnElement,
    Connection,
    Table,
    case,
    column,
    exists,
    func,
    select,
    table,
)

from rewardline._pipeline.rollouts.results import Status
from rewardline._pipeline.store.db.dialects import Record, inlined, is_set, now, unindexed
from rewardline._pipeline.store.db.tables import (
    MemberState,
    batches,
    groups,
    lanes,
    members,
    rollouts,
    runs,
    scores,
    work,
)
from rewardline._pipeline.store.queries.failures import superseded
from rewardline._pipeline.store.rows.contents import whole

OUTCOMES_COUNTED = 100_000

_unfinished = members.c.state.in_([inlined(MemberState.WAITING), inlined(MemberState.READY)])
_last_first = [each.desc() for each in groups.c["step", "name", "id"]]


def _count(condition: ColumnElement[bool]) -> ColumnElement[int]:
    return func.count(case((condition, 1)))


def has_run(connection: Connection, run: str) -> bool:
    known = exists().where(groups.c.run == run) | exists().where(batches.c.run == run)
    return bool(connection.scalar(select(known)))


def run_progress(
    connection: Connection, run: str | None, most: int, counted: int | None = None
) -> list[dict[str, Any]]:
    """The runs that were active last. A superseded group has no other outcome, as in the views.

    Outcomes cost a look-up each, so they are those of a run's `counted` groups, from its last steps.
    """
    names = ([run] if has_run(connection, run) else []) if run else _recent_runs(connection, most)
    unfinished = groups.c.id.in_(select(members.c.group_id).where(_unfinished))
    scoring, assembling = (_by_run(connection, each) for each in (unfinished, is_set(groups.c.assembling_at)))
    still_open = open_batches(connection)
    spent = {row.name: row for row in connection.execute(select(runs).where(runs.c.name.in_(names)))}
    found = []
    for name in names:
        last_step, outcomes = _latest_outcomes(connection, name, (counted or OUTCOMES_COUNTED) // len(names))
        all_groups, all_batches = (
            connection.execute(select(func.count()).where(each.c.run == name)).scalar_one()
            for each in (groups, batches)
        )
        found.append(
            {
                "run": name,
                "last_step": last_step,
                "groups": all_groups,
                "assembling": assembling[name],
                "scoring": scoring[name],
                **{status: outcomes[status] for status in (*get_args(Status), "superseded")},
                "counted": outcomes.total(),
                "open_batches": still_open[name],
                "final_batches": all_batches - still_open[name],
                "judge_tokens": spent[name].tokens if name in spent else None,
                "judge_cost": spent[name].cost if name in spent else None,
            }
        )
    return found


def open_batches(connection: Connection) -> Counter[str]:
    """By run. Found from what they wait for, since final batches are far more."""
    waiting = select(members.c.batch_id).where(_unfinished)
    ids = waiting.union(select(batches.c.id).where(is_set(batches.c.filling_at)).correlate(None))
    return _by_run(connection, batches.c.id.in_(ids), batches)


def _by_run(connection: Connection, which: ColumnElement[bool], rows: Table = groups) -> Counter[str]:
    runs_of = select(unindexed(rows.c.run).label("name")).where(which).subquery()
    return Counter(dict(connection.execute(select(runs_of, func.count()).group_by(runs_of.c.name)).all()))


def _recent_runs(connection: Connection, most: int) -> list[str]:
    """No index orders a run's groups by age. Past the newest groups, its last in key order stands in."""
    known = select(lanes.c.run).distinct().subquery()
    last = (
        select(groups.c.id).where(groups.c.run == known.c.run).order_by(groups.c.split.desc(), *_last_first)
    )
    latest = dict(connection.execute(select(known.c.run, last.limit(1).scalar_subquery())).all())
    newest = select(groups.c.run, groups.c.id).order_by(groups.c.id.desc()).limit(10_000).subquery()
    latest.update(
        connection.execute(select(newest.c.run, func.max(newest.c.id)).group_by(newest.c.run)).all()
    )
    return sorted(filter(latest.get, latest), key=latest.__getitem__, reverse=True)[:most]


def _latest_outcomes(connection: Connection, run: str, most: int) -> tuple[int | None, Counter[str | None]]:
    """The run's last step, and how its last groups in each split have ended."""
    splits = [""]
    first = select(groups.c.split).where(groups.c.run == run).order_by(groups.c.split).limit(1)
    while split := connection.scalar(first.where(groups.c.split > splits[-1])):
        splits.append(split)
    steps, outcomes = [], Counter[str | None]()
    for split in splits[1:]:
        last = select(groups.c.id, groups.c.step, superseded.label("superseded"))
        last = last.where(groups.c.run == run, groups.c.split == split)
        some = last.order_by(*_last_first).limit(max(1, most // (len(splits) - 1))).subquery()
        latest = (
            select(members.c.status)
            .where(members.c.group_id == some.c.id)
            .order_by(unindexed(members.c.id).desc())
        )
        outcome = case((some.c.superseded, "superseded"), else_=latest.limit(1).scalar_subquery())
        each = select(some.c.step, outcome.label("status")).subquery()
        counts = select(each.c.status, func.count(), func.max(each.c.step)).group_by(each.c.status)
        for status, count, step in connection.execute(counts):
            outcomes[status] += count
            steps.append(step)
    return max(steps, default=None), outcomes


def spending(connection: Connection) -> list[Record]:
    """The runs that have used a judge, or have a budget."""
    some = (runs.c.tokens > 0) | runs.c.budget_tokens.is_not(None) | runs.c.budget_cost.is_not(None)
    return list(connection.execute(select(runs).where(some).order_by(runs.c.name)))


def backlog(connection: Connection, run: str | None) -> list[dict[str, Any]]:
    later = work.c.due_at > now()
    query = (
        select(
            *lanes.c["queue", "run", "component"],
            _count(~work.c.blocked & ~later).label("due"),
            _count(later & work.c.holder.is_not(None)).label("running"),
            _count(later & work.c.holder.is_(None)).label("postponed"),
            _count(work.c.blocked).label("blocked"),
            (now() - func.min(work.c.created_at)).label("oldest_seconds"),
        )
        .join_from(work, lanes)
        .group_by(*lanes.c["queue", "run", "component"])
        .order_by(*lanes.c["queue", "run", "component"])
    )
    rows = connection.execute(query.where(lanes.c.run == run) if run else query).mappings()
    # A submitter's clock may be ahead of the database's.
    return [{**row, "oldest_seconds": max(0, round(row["oldest_seconds"]))} for row in rows]


def _turns(advantages: list[dict[str, Any]], scored: list[dict[str, Any]]) -> dict[int, dict[int, Any]]:
    """By position and turn. A rubric may have either kind of row without the other."""
    turns: dict[int, dict[int, Any]] = defaultdict(dict)
    for row in advantages:
        position = row.pop("position")
        turns[position][row["turn"]] = row | {"scores": {}}
    for row in scored:
        turn = turns[row["position"]].setdefault(row["turn"], {"turn": row["turn"], "scores": {}})
        turn["scores"][row["component"]] = row["score"]
    return turns


def group_record(
    connection: Connection, name: str, run: str | None, split: str | None, step: int | None
) -> dict[str, Any] | None:
    """The newest group that matches, as the public views show it."""
    wanted = {"name": name, "run": run, "split": split, "step": step}
    matches = [groups.c[key] == value for key, value in wanted.items() if value is not None]
    newest = select(*groups.c["run", "split", "step"], groups.c.name.label("group_id")).where(*matches)
    found = connection.execute(newest.add_columns(groups.c.id).order_by(groups.c.id.desc()).limit(1)).first()
    if found is None:
        return None
    key = {name: getattr(found, name) for name in ("run", "split", "step", "group_id")}

    def rows(view: str, columns: str) -> list[dict[str, Any]]:
        query = select(table(view, *map(column, columns.split()))).order_by(column("position"))
        matching = query.where(*(column(name) == value for name, value in key.items()))
        return [dict(row) for row in connection.execute(matching).mappings()]

    served = select(rollouts.c.position, scores.c.component, scores.c.source).join_from(rollouts, scores)
    endpoints = {
        row[:2]: row.source for row in connection.execute(served.where(rollouts.c.group_id == found.id))
    }
    components = defaultdict(list)
    evidence = "error_kind error detail fingerprint tokens cost latency"
    for score in rows("component_scores", f"position component score advantage {evidence}"):
        position = score.pop("position")
        components[position].append(score | {"endpoint": endpoints.get((position, score["component"]))})
    each = rows("rollout_rewards", "position completion length reward advantage mask")
    given = select(*rollouts.c["position", "completion_messages", "extra"]).where(
        rollouts.c.group_id == found.id
    )
    inputs = {row.position: dict(row._mapping) for row in connection.execute(given)}
    own = given.with_only_columns(*rollouts.c["position", "prompt", "prompt_messages"])
    for row in connection.execute(own.where(rollouts.c.prompt.is_not(None))):
        inputs[row.position].update(row._mapping)
    turns = _turns(
        rows("turn_advantages", "position turn reward discounted_return advantage"),
        rows("turn_scores", "position turn component score"),
    )
    for position, by_turn in turns.items():
        inputs[position]["turns"] = [by_turn[number] for number in sorted(by_turn)]
    return {
        **key,
        **rows("rollout_rewards", "batch_id rubric prompt_id prompt reference")[0],
        "prompt_messages": connection.scalar(select(whole("prompt_messages")).where(groups.c.id == found.id)),
        "rollouts": [
            rollout | inputs[rollout["position"]] | {"components": components[rollout["position"]]}
            for rollout in each
        ],
    }
