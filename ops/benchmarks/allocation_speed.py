"""Time and memory of rollout allocation, each against a plain way of doing the same.

OMP_NUM_THREADS=1 python -m ops.benchmarks.allocation_speed [--database sqlite|postgresql] [--dataset N]
"""

import argparse
import resource
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from multiprocessing import get_context
from typing import Any

import numpy as np
from sqlalchemy import text

from ops.harness.servers import postgres_server
from rewardline._pipeline.allocation.checks import Floats
from rewardline._pipeline.allocation.gaussian_process import JITTER, kernel
from rewardline._pipeline.allocation.history import read_history
from rewardline._pipeline.allocation.planning import plan
from rewardline._pipeline.allocation.request import checked_prompts, checked_request
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.scoring.groups import CheckedGroup
from rewardline._pipeline.store.db import tables
from rewardline._pipeline.store.db.connection import Database
from rewardline._pipeline.store.db.dialects import insert_rows
from rewardline._pipeline.store.db.migrate import migrate
from rewardline._pipeline.store.rows.rollouts import group_row
from rewardline._pipeline.store.rows.rubrics import save_rubric
from rewardline.allocation import GaussianProcess, allocate

BATCH, EACH, LOWER, UPPER = 512, 16, 4, 32
PROMPTS, DIMENSIONS, SCORES = 17_000, 384, 1_000_000
RUBRIC = Rubric.model_validate({"components": {"correct": {"type": "math"}}})
WHOLE_HISTORY = text(
    "SELECT prompt_id, step, sum(score), count(score) FROM component_scores "
    "WHERE run = 'run' AND split = 'train' AND component = 'correct' GROUP BY prompt_id, step"
)


def seconds(work: Callable[[], object], rounds: int = 5) -> float:
    taken = []
    for _ in range(rounds):
        started = time.perf_counter()
        work()
        taken.append(time.perf_counter() - started)
    return statistics.median(taken)


def report(what: str, ours: float, baseline: str, theirs: float, unit: str = "ms") -> None:
    scale = {"ms": 1e3, "MB": 1e-6}[unit]
    figures = f"{ours * scale:,.1f} {unit} | {baseline}: {theirs * scale:,.1f} {unit} | {theirs / ours:.1f}"
    print(f"| {what} | {figures} |", flush=True)


def unit_vectors(count: int) -> Floats:
    vectors = np.random.default_rng(0).normal(size=(count, DIMENSIONS))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors


def least_variance(p: Floats, budget: int) -> float:
    """By dynamic programming over the rollouts spent."""
    best = np.append(0.0, np.full(budget, np.inf))
    for weight in p * (1 - p):
        before, best = best, np.full(budget + 1, np.inf)
        for n in range(LOWER, UPPER + 1):
            np.minimum(best[n:], before[:-n] + weight / (n - 1), out=best[n:])
    return float(best[budget])


def measure_solver() -> None:
    p, budget = np.random.default_rng(0).beta(0.5, 0.5, BATCH), BATCH * EACH
    counts = np.array(allocate(p, budget, LOWER, UPPER))
    assert abs((p * (1 - p) / (counts - 1)).sum() - least_variance(p, budget)) < 1e-9
    ours = seconds(partial(allocate, p, budget, LOWER, UPPER), 21)
    report("`allocate`", ours, "dynamic programming", seconds(partial(least_variance, p, budget)))


def predictor_costs(full_kernel: bool) -> tuple[float, float]:
    """Seconds a step, and the bytes of this whole process at its peak."""
    random, vectors = np.random.default_rng(0), unit_vectors(PROMPTS)
    process = GaussianProcess(vectors)
    whole = kernel(vectors, vectors, 0.27) if full_kernel else None

    def step() -> object:
        rows = random.choice(PROMPTS, BATCH, replace=False)
        if whole is not None:
            among_them = whole[np.ix_(rows, rows)] + JITTER * np.eye(BATCH)
            return np.linalg.solve(among_them, random.normal(size=BATCH)) @ whole[rows]
        process.observe(rows, random.integers(0, EACH + 1, BATCH), [EACH] * BATCH)
        return process.predict()

    return seconds(step), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def measure_predictor() -> None:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        ours, full = pool.map(predictor_costs, [False, True])
    report("`GaussianProcess`, a step", ours[0], "the full kernel, once built", full[0])
    report("`GaussianProcess`, peak memory", ours[1], "the full kernel", full[1], "MB")


def store_step(database: Database, step: int, rates: Floats) -> None:
    """Only the rows that the history reads, written directly to save time."""
    random = np.random.default_rng(step)
    prompts = (step * BATCH + np.arange(BATCH)) % len(rates)
    model = group_row(
        "run", CheckedGroup(prompt="A question. " * 25, completions=[""] * EACH, step=step), RUBRIC
    )
    with database.write() as connection:
        save_rubric(connection, "run", RUBRIC)
        rows = [model | {"name": str(each), "prompt_id": str(each)} for each in prompts]
        stored = insert_rows(connection, tables.groups, rows, returning=("id", "prompt_id"))
        rate_of = {group_id: rates[int(prompt_id)] for group_id, prompt_id in stored}
        rows = [
            {"group_id": each, "position": at, "completion": "4"} for each in rate_of for at in range(EACH)
        ]
        rows = [
            {
                "rollout_id": rollout_id,
                "component": "correct",
                "score": int(random.random() < rate_of[group_id]),
            }
            for rollout_id, group_id in insert_rows(
                connection, tables.rollouts, rows, returning=("id", "group_id")
            )
        ]
        insert_rows(connection, tables.scores, rows)


def measure_history(database: Database, dataset: int) -> None:
    migrate(database)
    rates = np.random.default_rng(0).beta(0.5, 0.5, dataset)
    for step in range(-(-SCORES // (BATCH * EACH))):
        store_step(database, step, rates)
    if not database.file:
        with database.read() as connection:  # as the days would have done
            connection.exec_driver_sql("VACUUM ANALYZE")

    def allocate_for(prompts: Any, embeddings: Any = None) -> None:
        options = BATCH * EACH, LOWER, UPPER, "correct", "rloo", None, None, embeddings
        found = plan(
            "run", checked_request(checked_prompts(prompts), *options), partial(read_history, database)
        )
        assert len(set(found.success_rates)) > 1

    def read_all() -> None:
        with database.read() as connection:
            connection.execute(WHOLE_HISTORY).all()

    baseline = "summing the whole history", seconds(read_all, 3)
    seen = np.random.default_rng(0).choice(dataset, BATCH, replace=False)
    report("`client.allocate`", seconds(partial(allocate_for, seen)), *baseline)
    unseen, vectors = range(dataset, dataset + BATCH), dict(enumerate(unit_vectors(dataset + BATCH)))
    report("`client.allocate`, gp, all unseen", seconds(partial(allocate_for, unseen, vectors)), *baseline)


@contextmanager
def new_database(kind: str) -> Iterator[str]:
    if kind == "sqlite":
        with tempfile.TemporaryDirectory() as folder:
            yield f"sqlite:///{folder}/store.db"
    else:
        with postgres_server() as server:
            yield server.new_database()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", choices=["sqlite", "postgresql"], default="sqlite")
    parser.add_argument(
        "--dataset", type=int, default=PROMPTS, help="the prompts that the history is spread over"
    )
    parser.add_argument("--only-history", action="store_true")
    given = parser.parse_args()
    print("| what | ours | baseline | ratio |\n|---|---|---|---|")
    if not given.only_history:
        measure_solver()
        measure_predictor()
    with new_database(given.database) as url, closing(Database(url)) as database:
        measure_history(database, given.dataset)


if __name__ == "__main__":
    main()
