"""The baseline: QReward asks the same judge the same questions, with no queue and no store."""

import math
import tempfile
import time
from pathlib import Path

from ops.benchmarks.judges.peer_client import START_SECONDS, PeerProcess
from ops.benchmarks.judges.peers.harness import START_SIGNAL, Job
from ops.benchmarks.throughput.fleet import distinct_questions
from ops.harness.servers import eventually, judge_sim

IN_FLIGHT_TRIED = (16, 64, 256)


def best_qreward_rate(python: Path, rollouts: int) -> float:
    return max(_rate(python, rollouts, in_flight) for in_flight in IN_FLIGHT_TRIED)


def _rate(python: Path, rollouts: int, in_flight: int) -> float:
    questions = distinct_questions(rollouts)
    with judge_sim() as sim, tempfile.TemporaryDirectory() as folder:
        job = Job(
            urls=[sim.url],
            questions=[(number, each.text) for number, each in enumerate(questions)],
            in_flight=in_flight,
            requests_per_second=0,
            tokens_per_minute=0,
            mean_tokens=1,
            throttled=False,
            stalls=False,
        )
        peer = PeerProcess(python, "qreward", job, Path(folder))
        eventually(peer.is_ready, START_SECONDS)
        sim.reset()
        peer.child.process.send_signal(START_SIGNAL)
        verdicts, stats = peer.verdicts_by(time.monotonic() + 600), sim.stats()
    assert all(math.isclose(verdicts[n] or 0, each.quality) for n, each in enumerate(questions))
    return float(rollouts / (stats["last_reply"] - stats["first_call"]))
