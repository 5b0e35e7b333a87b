"""The time and memory of `replay`, `report`, `evaluate` and `export` on a million stored scores.

python -m ops.benchmarks.record
"""

import argparse
import copy
import math
import os
import sys
import tempfile
import time
from contextlib import ExitStack

from ops.benchmarks.record.simulated_run import GROUP_SIZE, RUBRIC, Simulation
from ops.harness.deployment import COMMAND, Deployment
from ops.harness.servers import postgres_server
from rewardline._pipeline.store.db.migrate import migrate

STORES = ("SQLite", "PostgreSQL")
GROUPS_IN_A_STEP = 512
READ_ALL = """
from rewardline._pipeline.store.db.migrate import existing_store
with existing_store().read() as connection:
    connection.exec_driver_sql("SELECT step, group_id, component, score FROM component_scores").all()
"""
COMMANDS = {
    "baseline: fetch every score": [sys.executable, "-c", READ_ALL],
    "`report`": [*COMMAND, "report", "run", "--out", "report.html"],
    "`evaluate --by step`": [*COMMAND, "evaluate", "run", "--by", "step", "--json"],
    "`export`, to Parquet": [*COMMAND, "export", "run", "--out", "run.parquet"],
    "`replay`, under GDPO": [*COMMAND, "replay", "run", "--config", "rewards.yaml", "--out", "out.jsonl"],
}


def measure(store: str, wanted: int, components: list[str], only: list[str] | None) -> None:
    spec = {"components": {name: RUBRIC["components"][name] for name in components}}
    other = copy.deepcopy(spec) | {"advantage": {"estimator": "gdpo"}}
    config = {
        "endpoints": {"judge": {"url": "http://127.0.0.1:9/v1", "model": "m"}},
        "rubrics": {"default": other},
    }
    with ExitStack() as stack:
        url = stack.enter_context(postgres_server()).new_database() if store == "PostgreSQL" else ""
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        deployment = stack.enter_context(Deployment(folder, config, database_url=url))
        migrate(deployment.database)
        # Every fifth step has a second split.
        steps = math.ceil(wanted / (1.2 * GROUPS_IN_A_STEP * GROUP_SIZE * len(components)))
        Simulation(True, steps, GROUPS_IN_A_STEP).store(deployment.database, "run", spec)
        if url:
            with deployment.database.read() as connection:  # as the days would have done
                connection.exec_driver_sql("VACUUM ANALYZE")
        [(stored,)] = deployment.sql("SELECT count(*) FROM scores")
        baseline = None
        for name, command in COMMANDS.items():
            if baseline and only and command[len(COMMAND)] not in only:
                continue
            seconds, megabytes = _run(deployment, command)
            baseline = baseline or seconds
            figures = f"{seconds:.1f} | {seconds / baseline:.1f} | {megabytes:.0f}"
            print(f"| {store} | {stored:,} | {name} | {figures} |", flush=True)


def _run(deployment: Deployment, command: list[str]) -> tuple[float, float]:
    log = deployment.folder / "log"
    with log.open("w") as said:
        started = time.perf_counter()
        _, status, usage = os.wait4(deployment.spawn(command, stdout=said, stderr=said).pid, 0)
    assert os.waitstatus_to_exitcode(status) in (0, 1) and "Traceback" not in log.read_text(), log.read_text()
    return time.perf_counter() - started, usage.ru_maxrss / 1024


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stores", nargs="+", choices=STORES, default=STORES)
    parser.add_argument("--scores", type=int, default=1_000_000)
    parser.add_argument(
        "--components", nargs="+", choices=RUBRIC["components"], default=list(RUBRIC["components"])
    )
    parser.add_argument(
        "--only", nargs="+", choices=["report", "evaluate", "export", "replay"], help="beside the baseline"
    )
    options = parser.parse_args()
    print("| store | scores | command | seconds | over the baseline | peak MB |\n|---|---|---|---|---|---|")
    for each in options.stores:
        measure(each, options.scores, options.components, options.only)
