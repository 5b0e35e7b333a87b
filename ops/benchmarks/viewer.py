"""The viewer on a run of a million scores: each page's time, its memory, and what it costs the workers.

python -m ops.benchmarks.viewer [--keep FOLDER]
"""

import argparse
import math
import re
import shutil
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from itertools import count
from pathlib import Path

import psutil

from ops.benchmarks.record.simulated_run import GROUP_SIZE, PADDING, RUBRIC, Simulation
from ops.harness.deployment import Deployment, group, rubric
from ops.harness.servers import postgres_server
from ops.harness.viewer import RunningViewer
from rewardline._pipeline.store.db.connection import Database
from rewardline._pipeline.store.db.migrate import migrate

STORES = ("SQLite", "PostgreSQL")
GROUPS_IN_A_STEP = 512
REPEATS = 5
# The fastest scoring there is, so that the viewer's share is as large as it can be.
CONFIG = {"rubrics": {"default": rubric(layout={"type": "format", "tags": ["answer"]})}}
PAGES = {
    "runs": "/",
    "a run's overview": "/run?run=run",
    "a step's groups": "/groups?run=run&step=1&split=train",
    "all groups, by their worst score": "/groups?run=run&component=quality&sort=worst",
    "groups with a failure": "/groups?run=run&only=failed",
    "groups by disagreement": "/groups?run=run&only=disputed&sort=disputed",
    "groups by metadata that none has": "/groups?run=run&metadata=large%3Dmaybe",
    "one prompt across steps": "/groups?run=run&prompt={prompt}",
    "a group, with a judge's evidence": "/group?run=run&step=1&id=7&position=2&score=quality",
    "a step's timing": "/timing?run=run&step=1",
    "search for a common word": "/groups?run=run&text=thorough",
    "search for what no rollout has": "/groups?run=run&text=check+that+twice",
    "search for what no verdict has": "/groups?run=run&text=checking+is+absent&within=evidence",
}


def simulate(database: Database, scores: int) -> None:
    migrate(database)
    # Every fifth step has a second split.
    steps = math.ceil(scores / (1.2 * GROUPS_IN_A_STEP * GROUP_SIZE * len(RUBRIC["components"])))
    Simulation(True, max(2, steps), GROUPS_IN_A_STEP).store(database, "run")


@contextmanager
def deployed(store: str, scores: int, keep: Path | None) -> Iterator[Deployment]:
    with ExitStack() as stack:
        url = stack.enter_context(postgres_server()).new_database() if store == "PostgreSQL" else ""
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        deployment = stack.enter_context(Deployment(folder, CONFIG, database_url=url))
        if keep and (file := deployment.database.file):
            if not (kept := keep / f"{scores}.db").exists():
                with closing(Database(f"sqlite:///{kept}.partial")) as database:
                    simulate(database, scores)
                Path(f"{kept}.partial").rename(kept)
            file.parent.mkdir()
            shutil.copy(kept, file)
            migrate(deployment.database)
        else:
            simulate(deployment.database, scores)
        if url:
            with deployment.database.read() as connection:  # as the days would have done
                connection.exec_driver_sql("VACUUM ANALYZE")
        yield deployment


def time_pages(deployment: Deployment, viewer: RunningViewer) -> None:
    started = time.perf_counter()
    stored = len(deployment.sql("SELECT step, group_id, component, score FROM component_scores"))
    baseline = time.perf_counter() - started

    def row(name: str, *seconds: float) -> None:
        middle = statistics.median(seconds)
        print(f"| {name} | {middle:.3f} | {max(seconds):.3f} | {middle / baseline:.3f} |", flush=True)

    def timed(path: str) -> float:
        return viewer.http.get(path).raise_for_status().elapsed.total_seconds()

    print("| page | median seconds | longest | over the baseline |\n|---|---|---|---|")
    row(f"baseline: fetch all {stored:,} scores", baseline)
    started, early = time.perf_counter(), []
    while "data-hurry" in (answer := viewer.http.get("/run?run=run").raise_for_status()).text:
        early.append(answer.elapsed.total_seconds())
        time.sleep(0.7)
    row("the overview, while the run is first read", *early, answer.elapsed.total_seconds())
    row("that first reading, with the warnings", time.perf_counter() - started)
    [(prompt,)] = deployment.sql("SELECT prompt_id FROM groups WHERE id = 1")
    for name, path in PAGES.items():
        row(name, *(timed(path.format(prompt=prompt)) for _ in range(REPEATS)))


@contextmanager
def watched(viewer: RunningViewer) -> Iterator[None]:
    """The overview, at the pace at which the page's script asks for it."""
    closed = threading.Event()

    def watch() -> None:
        pause = 0.0
        while not closed.wait(pause):
            took = viewer.http.get("/run?run=run").raise_for_status().elapsed.total_seconds()
            pause = min(max(2, 40 * took), 20)

    (thread := threading.Thread(target=watch)).start()
    yield
    closed.set()
    thread.join()


def time_scoring(deployment: Deployment, viewer: RunningViewer, rounds: int, seconds: float) -> None:
    """The same run goes on, in turns with and without a page open."""
    client, steps, process = deployment.client("run"), count(10_000), psutil.Process(viewer.process.pid)
    groups = [
        group(*(f"{PADDING * 12}<answer>{each}</answer>" for each in range(GROUP_SIZE)), id=str(number))
        for number in range(GROUPS_IN_A_STEP)
    ]

    def rate(seconds: float) -> float:
        started, scored = time.perf_counter(), 0
        while time.perf_counter() < started + seconds:
            scored += GROUP_SIZE * len(client.submit(groups, step=next(steps)).wait())
        return scored / (time.perf_counter() - started)

    rate(3)
    rates: dict[bool, list[float]] = {False: [], True: []}
    cpu_before = sum(process.cpu_times()[:2])
    for turn in range(2 * rounds):
        is_open = turn % 4 in (1, 2)  # so that the store's growth falls on both alike
        with watched(viewer) if is_open else nullcontext():
            rates[is_open].append(rate(seconds))
    share = (sum(process.cpu_times()[:2]) - cpu_before) / (rounds * seconds)
    alone, beside = map(statistics.mean, rates.values())
    print(
        f"\nScores a second: {alone:,.0f} alone, {beside:,.0f} with a page open; ratio {beside / alone:.3f}"
    )
    print(f"Each round: alone {list(map(round, rates[False]))}, open {list(map(round, rates[True]))}")
    print(f"The viewer used {share:.1%} of one core while the page was open")


def peak_megabytes(viewer: RunningViewer) -> float:
    status = Path(f"/proc/{viewer.process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) * 1024 / 1e6


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stores", nargs="+", choices=STORES, default=STORES)
    parser.add_argument("--scores", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the SQLite store for the next time")
    parser.add_argument("--rounds", type=int, default=4, help="of scoring, each with and without the viewer")
    parser.add_argument("--seconds", type=float, default=40, help="in a round")
    options = parser.parse_args()
    for store in options.stores:
        with deployed(store, options.scores, options.keep) as deployment:
            print(f"\n{store}\n")
            viewer = RunningViewer(deployment)
            time_pages(deployment, viewer)
            print(f"\nPeak memory: {peak_megabytes(viewer):.0f} MB")
            if options.rounds:
                time_scoring(deployment, viewer, options.rounds, options.seconds)
                print(f"Peak memory after that: {peak_megabytes(viewer):.0f} MB")
