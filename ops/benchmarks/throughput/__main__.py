"""What the pipeline costs: its rate with an instant judge, how it scales, and how it bears growth.

python -m ops.benchmarks.throughput --peers-python /tmp/peers/bin/python   # see ops/benchmarks/judges
"""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path

from ops.benchmarks.throughput.fleet import Fleet, Step, fleet
from ops.benchmarks.throughput.history import store_history
from ops.benchmarks.throughput.qreward import best_qreward_rate

STORES = ("SQLite", "PostgreSQL")
USUAL_STEP = 8192
STORED_SCORES = 1_000_000
SLOW_CALL_SECONDS, SLOTS_OF_A_WORKER, WAVES = 0.3, 32, 40

Rows = Iterator[Iterable[object]]


def usual_step(ready: Fleet) -> Step:
    """The median of three."""
    return sorted((ready.step(USUAL_STEP) for _ in range(3)), key=lambda step: step.rate)[1]


def rate(options: argparse.Namespace) -> Rows:
    parts = ("judge worker", "aggregator", "client", "PostgreSQL", "Redis")
    yield ["", "rollouts/s", "over QReward", *(f"{part}, CPU ms" for part in parts)]
    baseline = options.peers_python and best_qreward_rate(options.peers_python.absolute(), USUAL_STEP // 2)
    if baseline:
        yield ["QReward", f"{baseline:.0f}", "1", *[""] * len(parts)]
    for store in options.stores:
        for workers in (1, 2):
            with fleet(store, workers) as ready:
                step = usual_step(ready)
            ratio = f"{step.rate / baseline:.2f}" if baseline else ""
            costs = (f"{step.cpu_ms[part]:.2f}" for part in parts)
            yield [f"{store}, {workers} judge worker{'s' * (workers > 1)}", f"{step.rate:.0f}", ratio, *costs]


def scaling(options: argparse.Namespace) -> Rows:
    yield ["store", "judge workers", "rollouts/s", "of linear"]
    limits = {"max_concurrency_per_worker": SLOTS_OF_A_WORKER}
    for store in options.stores:
        rates = {}
        for workers in (1, 2, 4):
            with fleet(store, workers, SLOW_CALL_SECONDS, **limits) as ready:
                rates[workers] = ready.step(workers * SLOTS_OF_A_WORKER * WAVES).rate
            yield [store, workers, f"{rates[workers]:.0f}", f"{rates[workers] / workers / rates[1]:.0%}"]


def growth(options: argparse.Namespace) -> Rows:
    yield ["store", "step", "rollouts/s", "of the usual", "judge worker, MB", "aggregator, MB"]
    for store in options.stores:
        with fleet(store) as ready:
            steps = {"8,192": usual_step(ready), "81,920": ready.step(10 * USUAL_STEP)}
            store_history(ready.deployment.database, STORED_SCORES)
            steps["8,192, a million stored"] = usual_step(ready)
            steps["81,920, a million stored"] = ready.step(10 * USUAL_STEP)
        for name, step in steps.items():
            share = f"{step.rate / steps['8,192'].rate:.0%}"
            yield [
                store,
                name,
                f"{step.rate:.0f}",
                share,
                round(step.judge_worker_mb),
                round(step.aggregator_mb),
            ]


TABLES = {"rate": rate, "scaling": scaling, "growth": growth}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--stores", nargs="+", choices=STORES, default=STORES)
    parser.add_argument("--peers-python", type=Path, help="a Python with QReward; without it, no baseline")
    options = parser.parse_args()
    for name in options.tables:
        for number, row in enumerate(TABLES[name](options)):
            cells = [str(cell) for cell in row]
            print(f"| {' | '.join(cells)} |", flush=True)
            if number == 0:
                print("|---" * len(cells) + "|")
        print()


if __name__ == "__main__":
    main()
