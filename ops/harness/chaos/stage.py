"""Servers, workers and a trainer, and what must hold of them whatever happens."""

import json
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ops.harness.chaos import trainer
from ops.harness.deployment import Deployment, Process, rubric
from ops.harness.disk import SmallDisk, small_disk
from ops.harness.scripted_endpoint import Answer, Server, chat, scripted_endpoint
from ops.harness.servers import Postgres, Redis, eventually, postgres_server, redis_server

KINDS = ("rules", "judge", "aggregator")
IN_FLIGHT, CALL_SECONDS = 8, 0.1
FUNCTIONS = """
import time

def correct(prompt, completion):
    time.sleep(0 if prompt.startswith("calm") else 0.02)
    number = int(completion.split()[1])
    return 1 / (number % 29) and float(number % 4 > 0)
"""


def verdict(call: Any) -> Answer:
    time.sleep(0 if call.text.startswith("calm") else CALL_SECONDS)
    return chat(f"Score: {int(call.text.split()[-1]) % 11}")


def config(url: str) -> dict[str, Any]:
    quality = {
        "type": "judge",
        "endpoints": ["judge"],
        "prompt": "{{ prompt }} {{ completion }}",
        "scale": [0, 10],
        "when": "correct > 0",
        "hedge": False,
    }
    return {
        "endpoints": {"judge": {"url": url, "model": "scripted", "max_concurrency": IN_FLIGHT}},
        "functions": {"correct": "functions.py:correct"},
        "rubrics": {
            "default": rubric("gdpo", correct={"type": "function", "function": "correct"}, quality=quality)
        },
    }


class Stage:
    def __init__(
        self, deployment: Deployment, redis: Redis, postgres: Postgres, disk: SmallDisk | None, judge: Server
    ) -> None:
        self.deployment, self.redis, self.postgres, self.disk = deployment, redis, postgres, disk
        self._judge = judge
        self._checkpoints = deployment.folder / "checkpoints"
        self._checkpoints.mkdir()
        self.processes = dict(zip(KINDS, deployment.start_workers(*KINDS), strict=True))
        self.start("submitter")
        self.await_steps(1)

    def start(self, kind: str) -> Any:
        """Returns the process whose place it takes."""
        before: Any = self.processes.get(kind)
        if kind == "submitter":
            command = [sys.executable, "-P", trainer.__file__, "storm", str(self._checkpoints)]
            with (self.deployment.folder / "trainer.log").open("a") as log:
                self.processes[kind] = self.deployment.spawn(command, stderr=log)
        else:
            self.processes[kind] = self.deployment.spawn_worker(kind)
        return before

    def release_leases_of(self, worker: Process) -> int:
        """In place of waiting for them to expire. Returns how many it held."""
        held = "UPDATE work SET due_at = 0 WHERE holder LIKE :name RETURNING id"
        return len(self.deployment.sql(held, name=f"%-{worker.pid}-%"))

    def steps(self) -> int:
        return len(list(self._checkpoints.glob("*.json")))

    def await_steps(self, more: int) -> None:
        def reached() -> bool:
            dead = [kind for kind, process in self.processes.items() if process.poll() is not None]
            assert not dead, f"{dead} died unasked: {self._logs()}"
            return self.steps() >= goal

        goal = self.steps() + more
        eventually(reached, 120)

    def repeated_calls(self) -> int:
        asked = [call.text for call in self._judge.calls]
        return len(asked) - len(set(asked))

    def compare_with_a_calm_run(self) -> int:
        """Ends the run. Returns how many rollouts were compared."""
        (self._checkpoints / "stop").touch()
        assert self.processes["submitter"].wait() == 0, self._logs()
        sql, client, steps = self.deployment.sql, self.deployment.client("calm"), range(self.steps())
        calm = [client.submit(trainer.step_groups("calm", step), step=step) for step in steps]
        for step, batch in zip(steps, calm, strict=True):
            stormy = json.loads((self._checkpoints / f"{step}.json").read_text())
            assert stormy == trainer.as_json(batch.wait()), f"step {step} differs"
        eventually(lambda: sql("SELECT count(*) FROM batches WHERE finished_at IS NULL") == [(0,)])
        assert sql("SELECT count(*) FROM work") == [(0,)]

        stored = (
            "SELECT step, group_id, position, component, score, advantage, error FROM component_scores "
            "WHERE run = :run ORDER BY 1, 2, 3, 4"
        )
        assert sql(stored, run="storm") == sql(stored, run="calm")
        return len(steps) * trainer.GROUPS * trainer.GROUP_SIZE

    def _logs(self) -> str:
        return "\n".join(path.read_text()[-3000:] for path in self.deployment.folder.glob("*.log"))


@contextmanager
def stage() -> Iterator[Stage]:
    with ExitStack() as stack:
        judge, disk = stack.enter_context(scripted_endpoint()), stack.enter_context(small_disk(400))
        judge.answer = verdict
        redis = stack.enter_context(redis_server())
        postgres = stack.enter_context(postgres_server("--wal-segsize=1", under=disk.path if disk else None))
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        deployment = Deployment(folder, config(judge.url), FUNCTIONS, postgres.new_database(), redis.url)
        yield Stage(stack.enter_context(deployment), redis, postgres, disk, judge)
