"""Where time goes: what waits now and why, and what some steps' scores waited and worked."""

from typing import Any

import pandas as pd
from sqlalchemy import Connection

from rewardline._pipeline.common.worker_kinds import AGGREGATOR_QUEUE, gpu_queue
from rewardline._pipeline.store.fleet.gpus import is_lent, live_servers
from rewardline._pipeline.store.fleet.heartbeats import live_workers, waiting_queues
from rewardline._pipeline.store.queries.status import backlog
from rewardline._pipeline.store.queries.viewer import batch_times, slowest_scores
from rewardline._pipeline.viewer.summaries import RunSummary

SLOWEST_SHOWN = 5


def waiting_rows(connection: Connection, run: str) -> list[dict[str, Any]]:
    """The run's backlog, each row with `why`, and whether it is `stuck` until someone acts."""
    rows, workers = backlog(connection, run), live_workers(connection)
    served = {worker["queue"] for worker in workers}
    troubles = {worker["queue"]: worker["trouble"] for worker in workers if worker["trouble"]}
    for server in live_servers(connection):
        if server.colocated and not is_lent(connection, server.model):
            troubles[gpu_queue(server.model)] = "Its GPU is the trainer's until `with client.lend_gpu():`."
    if AGGREGATOR_QUEUE not in served and AGGREGATOR_QUEUE in waiting_queues(connection, run):
        counts = dict.fromkeys(["due", "running", "postponed", "blocked", "oldest_seconds"])
        rows.append({"queue": AGGREGATOR_QUEUE, "component": "advantages", **counts})
    for row in rows:
        queue = row["queue"]
        stuck = troubles.get(queue) if queue in served else f"No worker answers on the queue {queue}."
        row |= {"stuck": bool(stuck), "why": stuck or _usual_reason(row)}
    return rows


def _usual_reason(row: dict[str, Any]) -> str:
    reasons = {
        "due": "It is queued behind other work.",
        "postponed": "It was put off, after a failed call or for the budget, and will be tried again.",
        "blocked": "It waits for other components' scores, or for the rest of its group.",
        "running": "Workers are scoring it.",
    }
    return reasons[max(reasons, key=row.__getitem__)]


def step_times(connection: Connection, summary: RunSummary, groups: pd.DataFrame) -> dict[str, Any]:
    parts = summary.digest.components
    parts = parts[parts["member"].isin(groups.index) & (parts["timed"] > 0)]
    sums = parts.groupby("component").agg(
        {"timed": "sum", "wait": "sum", "work": "sum", "longest_wait": "max", "longest_work": "max"}
    )
    sums = sums.assign(wait=sums["wait"] / sums["timed"], work=sums["work"] / sums["timed"])
    order = (sums["wait"] + sums["work"]).sort_values(ascending=False).index
    components = sums.loc[order].reset_index().to_dict("records")
    for each in components:
        own = parts[parts["component"] == each["component"]].nlargest(SLOWEST_SHOWN, "longest_work")
        ids = groups["group"].loc[own["member"]].tolist()
        each["slowest"] = slowest_scores(connection, ids, each["component"], SLOWEST_SHOWN)
    batches = batch_times(connection, groups.index.tolist())
    finished = bool(batches) and all(batch.finished_at for batch in batches)
    return {
        "components": components,
        "batches": len(batches),
        "seconds": max(each.finished_at for each in batches) - min(each.created_at for each in batches)
        if finished
        else None,
    }
