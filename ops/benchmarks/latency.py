"""How long the README's example takes from cold, and a lone group on a warm stack.

python -m ops.benchmarks.latency
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from celery import Celery

from ops.harness.deployment import COMMAND, Deployment, group, rubric
from ops.harness.servers import postgres_server, redis_server
from rewardline._pipeline.common.processes import ManagedProcess

EXAMPLE = Path(__file__).parents[1] / "examples" / "quickstart"
BARE_WORKER = """
import sys
from celery import Celery
app = Celery("bare", broker=sys.argv[1], backend=sys.argv[1])
@app.task(name="nothing")
def nothing(): pass
app.worker_main(["worker", "--pool=threads", "--without-mingle", "--without-gossip"])
"""


def seconds(action: Callable[[], object], times: int, warm_up: int = 0) -> list[float]:
    taken = []
    for _ in range(warm_up + times):
        time.sleep(0.02)  # so that each finds the workers idle
        started = time.perf_counter()
        action()
        taken.append(time.perf_counter() - started)
    return taken[warm_up:]


def cold_start() -> None:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True)
        command = [*COMMAND, "score", "groups.jsonl", "--config", "rewards.yaml"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)


def imports_alone() -> None:
    subprocess.run([sys.executable, "-c", "import celery.apps.worker, sqlalchemy, math_verify"], check=True)


def bare_task(broker_url: str) -> list[float]:
    worker = ManagedProcess(
        [sys.executable, "-c", BARE_WORKER, broker_url], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    app = Celery(broker=broker_url, backend=broker_url)
    try:
        return seconds(lambda: app.send_task("nothing").get(timeout=60), 200, warm_up=20)
    finally:
        worker.kill()


def lone_group(database_url: str, broker_url: str) -> list[float]:
    config = {"rubrics": {"default": rubric("grpo", correct={"type": "math"})}}
    groups = [group(*(rf"Adding them gives \boxed{{{n}}}." for n in range(8)), reference="4")]
    with (
        tempfile.TemporaryDirectory() as folder,
        Deployment(folder, config, "", database_url, broker_url) as stack,
    ):
        if broker_url:
            stack.start_workers("rules", "aggregator")
        client = stack.client()
        return seconds(lambda: client.submit(groups).wait(), 200, warm_up=20)


def report(what: str, taken: list[float], baseline: list[float]) -> None:
    median = statistics.median(taken)
    ratio = median / statistics.median(baseline)
    print(f"| {what} | {median * 1000:,.1f} | {max(taken) * 1000:,.1f} | {ratio:.1f}x |")


def main() -> None:
    print("| | median, ms | slowest, ms | against its baseline |\n|---|---|---|---|")
    baseline = seconds(imports_alone, 5)
    report("baseline: import Celery, SQLAlchemy and math-verify", baseline, baseline)
    report("the README's example, in a new home", seconds(cold_start, 5), baseline)
    with redis_server() as redis, postgres_server() as postgres:
        baseline = bare_task(f"{redis.url}/0")
        report("baseline: an empty Celery task and its result, on Redis", baseline, baseline)
        report("a lone group, Redis and SQLite", lone_group("", f"{redis.url}/1"), baseline)
        report(
            "a lone group, Redis and PostgreSQL",
            lone_group(postgres.new_database(), f"{redis.url}/2"),
            baseline,
        )
        report("a lone group, embedded", lone_group("", ""), baseline)


if __name__ == "__main__":
    main()
