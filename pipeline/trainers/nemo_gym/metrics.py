"""Statistics over verified rows, under the names that NeMo Gym's own servers give them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel

from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.rollouts.types import LARGEST_SCORE

TASK, ROLLOUT = "_ng_task_index", "_ng_rollout_index"
MASKED_RATE = "rewardline/masked_rate"


class Metrics(BaseModel):
    group_level_metrics: list[dict[str, Any]]
    agent_metrics: dict[str, float]
    key_metrics: dict[str, float]


def aggregate(rows: Sequence[Mapping[str, Any]]) -> Metrics:
    """A masked row counts only towards our own figures, such as the failure rates."""
    tasks = defaultdict(list)
    for index, row in enumerate(rows):
        if not isinstance(task := row.get(TASK, 0), int):
            raise InputError(f"verify_responses[{index}].{TASK}: should be a whole number")
        tasks[task].append(_numbers(row))
    overall = _statistics([each for task in tasks.values() for each in task])
    measured = [sum(not one[MASKED_RATE] for one in each) for each in tasks.values()]
    coverage = {
        "coverage/measured_rollouts": sum(measured),
        "coverage/masked_rollouts": len(rows) - sum(measured),
        "coverage/measured_tasks": len(measured) - measured.count(0),
        "coverage/fully_masked_tasks": measured.count(0),
    }
    overall |= coverage if sum(measured) < len(rows) else {}
    return Metrics(
        group_level_metrics=[
            {TASK: task, "num_rollouts": sum(not one[MASKED_RATE] for one in each), **_statistics(each)}
            for task, each in sorted(tasks.items())
        ],
        agent_metrics=overall,
        key_metrics={key: value for key, value in overall.items() if key.startswith(("mean/", "coverage/"))},
    )


def _numbers(row: Mapping[str, Any]) -> dict[str, float]:
    usage = response.get("usage") if isinstance(response := row.get("response"), dict) else None
    masked = bool(row.get("mask_sample"))
    return {
        key: float(value)
        for key, value in {**row, **(usage if isinstance(usage, dict) else {})}.items()
        if isinstance(value, int | float) and abs(value) <= LARGEST_SCORE
        if not key.startswith("_ng_") and key != "mask_sample"
        if not masked or key.startswith("rewardline/")
    } | {MASKED_RATE: float(masked)}


def _statistics(rows: Sequence[Mapping[str, float]]) -> dict[str, float]:
    columns = defaultdict(list)
    for row in rows:
        for key, value in row.items():
            columns[key].append(value)
    found: dict[str, float] = {}
    for key, values in columns.items():
        array = np.array(values)
        spread = array.std(ddof=1) if len(values) > 1 else 0
        each = {"mean": array.mean(), "max": max(values), "min": min(values), "median": np.median(array)}
        found |= {f"{name}/{key}": float(value) for name, value in (each | {"std": spread}).items()}
    return found
