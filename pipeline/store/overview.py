"""What `status` and `show` report."""

from collections import defaultdict
from typing import Any

from sqlalchemy import ColumnElement, Connection, case, column, func, select, table

from pipeline.store.sql import now
from pipeline.store.tables import batches, groups, lanes, members, rollouts, runs, scores, work


def _count(condition: ColumnElement[bool]) -> ColumnElement[int]:
    return func.count(case((condition, 1)))


def run_progress(connection: Connection, run: str | None, most: int) -> list[dict[str, Any]]:
    """The runs that were active last. Superseded groups count too, since they were work."""
    recent = select(groups.c.run).group_by(groups.c.run).order_by(func.max(groups.c.id).desc()).limit(most)
    return [
        _progress(connection, name)
        for name in connection.scalars(recent.where(groups.c.run == run) if run else recent).all()
    ]


def _progress(connection: Connection, run: str) -> dict[str, Any]:
    latest = select(members.c.status).where(members.c.group_id == groups.c.id).order_by(members.c.id.desc())
    each = (
        select(*groups.c["step", "assembling_at"], latest.limit(1).scalar_subquery().label("status"))
        .where(groups.c.run == run)
        .subquery()
    )
    of_groups = select(
        func.max(each.c.step).label("last_step"),
        func.count(each.c.assembling_at).label("assembling"),
        _count(each.c.status.is_(None) & each.c.assembling_at.is_(None)).label("scoring"),
        *(_count(each.c.status == status).label(status) for status in ("done", "partial", "failed")),
    )
    of_batches = select(
        _count(batches.c.finished_at.is_(None)).label("open_batches"),
        func.count(batches.c.finished_at).label("final_batches"),
    ).where(batches.c.run == run)
    spent = select(func.max(runs.c.tokens).label("judge_tokens"), func.max(runs.c.cost).label("judge_cost"))
    return {
        "run": run,
        **connection.execute(of_groups).mappings().one(),
        **connection.execute(of_batches).mappings().one(),
        **connection.execute(spent.where(runs.c.name == run)).mappings().one(),
    }


def backlog(connection: Connection, run: str | None) -> list[dict[str, Any]]:
    later = work.c.due_at > now()
    query = (
        select(
            *lanes.c["queue", "run", "component"],
            _count(~work.c.blocked & ~later).label("due"),
            _count(later & work.c.holder.is_not(None)).label("running"),
            _count(later & work.c.holder.is_(None)).label("postponed"),
            _count(work.c.blocked).label("blocked"),
        )
        .join_from(work, lanes)
        .group_by(*lanes.c["queue", "run", "component"])
        .order_by(*lanes.c["queue", "run", "component"])
    )
    return [
        dict(row) for row in connection.execute(query.where(lanes.c.run == run) if run else query).mappings()
    ]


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
    return {
        **key,
        **rows("rollout_rewards", "batch_id rubric prompt_id prompt reference")[0],
        "rollouts": [rollout | {"components": components[rollout["position"]]} for rollout in each],
    }
