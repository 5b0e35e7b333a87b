"""A peer as one process for each worker, in the peers' own Python, all started together."""

import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from ops.benchmarks.judges.peers.harness import JOB_FILE, START_SIGNAL, VERDICTS_FILE, Job
from ops.benchmarks.judges.questions import CHARACTERS_PER_TOKEN, Ask, Question, Verdicts
from ops.benchmarks.judges.scenarios import IN_FLIGHT, Scenario
from ops.harness.servers import eventually
from rewardline._pipeline.common.processes import ManagedProcess

CHECKOUT = Path(__file__).resolve().parents[3]
TOKENS_BESIDE_PROMPT = 35  # the request's JSON and the reply
START_SECONDS = 180


class PeerProcess:
    def __init__(self, python: Path, peer: str, job: Job, folder: Path) -> None:
        self._verdicts, self._log = folder / VERDICTS_FILE, folder / "log"
        (folder / JOB_FILE).write_text(json.dumps(asdict(job)))
        command = [str(python), "-m", f"ops.benchmarks.judges.peers.{peer}_driver"]
        environment = os.environ | {"PYTHONPATH": str(CHECKOUT)}
        with self._log.open("w") as log:
            self.child = ManagedProcess(command, cwd=folder, env=environment, stdout=log, stderr=log)

    def is_ready(self) -> bool:
        self._check()
        return self._verdicts.exists()

    def verdicts_by(self, deadline: float) -> Verdicts:
        with suppress(subprocess.TimeoutExpired):
            self.child.process.wait(max(0, deadline - time.monotonic()))
        self._check()
        self.child.kill()
        return dict(json.loads(line) for line in self._verdicts.read_text().splitlines())

    def _check(self) -> None:
        if self.child.process.poll():
            raise RuntimeError(f"a peer's driver failed:\n{self._log.read_text()[-4000:]}")


@contextmanager
def peer_ready(
    python: Path, peer: str, scenario: Scenario, urls: list[str], questions: list[Question]
) -> Iterator[Ask]:
    with ExitStack() as stack:
        processes = []
        for worker in range(scenario.workers):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            processes.append(PeerProcess(python, peer, _job(scenario, urls, questions, worker), folder))
            stack.callback(processes[-1].child.kill)
        eventually(lambda: all(process.is_ready() for process in processes), START_SECONDS)

        def ask(seconds: float) -> Verdicts:
            deadline = time.monotonic() + seconds
            for process in processes:
                process.child.process.send_signal(START_SIGNAL)
            verdicts: Verdicts = {}
            for process in processes:
                verdicts |= process.verdicts_by(deadline)
            return verdicts

        yield ask


def _job(scenario: Scenario, urls: list[str], questions: list[Question], worker: int) -> Job:
    mean_length = statistics.fmean(len(question.text) for question in questions)
    return Job(
        urls=urls,
        questions=[(number, each.text) for number, each in enumerate(questions)][worker :: scenario.workers],
        in_flight=IN_FLIGHT // scenario.workers,
        requests_per_second=scenario.stated.get("requests_per_second", 0) / scenario.workers,
        tokens_per_minute=scenario.stated.get("tokens_per_minute", 0) / scenario.workers,
        mean_tokens=mean_length / CHARACTERS_PER_TOKEN + TOKENS_BESIDE_PROMPT,
        throttled=scenario.throttled,
        stalls=bool(scenario.option("stall_rate")),
    )
