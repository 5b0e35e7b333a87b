"""Turns rollouts into programs and their tests."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace

from rewardline._pipeline.common.json_values import content_hash
from rewardline._pipeline.components.code import Code
from rewardline._pipeline.rollouts.function_sources import FunctionSource
from rewardline._pipeline.rollouts.text import completion_text, generated_text
from rewardline._pipeline.rollouts.types import Failure, Outcome, Rollout
from rewardline._workers.code.assignment import Assignment
from rewardline._workers.code.formats.extraction import program_in
from rewardline._workers.code.formats.reading import entry_in, read_suite
from rewardline._workers.code.formats.suites import CallSuite, StdioSuite, UnreadableTests
from rewardline._workers.code.pool import RunnerPool
from rewardline._workers.code.sandbox.limits import ProcessLimits
from rewardline._workers.runtime.interface import Job, ScoreFuture

REMEMBERED_SUITES = 8
SECONDS_HELD = 1
"""How much work a worker claims ahead. The rest is left for other workers."""


class CodeScorer:
    def __init__(
        self,
        component: Code,
        pool: RunnerPool,
        fingerprint: str,
        checker: FunctionSource | None,
        problem: str | None,
    ) -> None:
        """A `problem` is why this worker cannot run its programs."""
        self._component, self._pool, self._fingerprint = component, pool, fingerprint
        self._checker, self._problem = checker, problem
        self._settings = content_hash(component.model_dump(mode="json"))
        self._read: OrderedDict[str, Assignment | Failure] = OrderedDict()

    def room(self, held: int) -> int:
        enough = self._pool.size * max(4, min(64, int(SECONDS_HELD / self._pool.usual_seconds)))
        return enough if held < enough else 0

    def start(self, jobs: Sequence[Job]) -> list[ScoreFuture]:
        digests: dict[tuple[int, ...], str] = {}  # siblings share their tests, which are then hashed once
        futures = []
        for [rollout] in (job.rollouts for job in jobs):
            if (place := (id(rollout.reference), id(rollout.metadata), id(rollout.prompt))) not in digests:
                about = rollout.metadata if self._checker else entry_in(rollout.metadata)
                digests[place] = content_hash(
                    [self._settings, rollout.reference, about, _plain_prompt(rollout)]
                )
            futures.append(self._start(rollout, digests[place]))
        return futures

    def _start(self, rollout: Rollout, digest: str) -> ScoreFuture:
        if not (assignment := self._read.get(digest)):
            assignment = self._read[digest] = self._assignment(rollout)
            if len(self._read) > REMEMBERED_SUITES:
                self._read.popitem(last=False)
        done = ScoreFuture()
        if isinstance(assignment, Failure):
            done.set_result([Outcome(assignment)])
        elif program := program_in(self._text(rollout), assignment.suite, assignment.language):
            return self._pool.submit(digest, assignment, program.rstrip() + "\n", self._fingerprint)
        else:
            done.set_result([Outcome(0.0, "the completion holds no program", self._fingerprint)])
        return done

    def _text(self, rollout: Rollout) -> str:
        text = completion_text(rollout, self._component.view, self._component.marks)
        # Taking an end token off a function's body also takes its first indent.
        whole = generated_text(rollout.completion)
        return (
            whole[: len(whole) - len(whole.lstrip())] + text
            if text and whole.lstrip().startswith(text) and text != whole
            else text
        )

    def _assignment(self, rollout: Rollout) -> Assignment | Failure:
        component = self._component
        if self._problem:
            return Failure("crash", self._problem)
        try:
            suite = read_suite(
                rollout.reference, component.language, entry_in(rollout.metadata), _plain_prompt(rollout)
            )
        except (UnreadableTests, RecursionError) as error:
            return Failure("invalid", str(error))
        limits = ProcessLimits(component.cpu_seconds, component.timeout, component.memory_mb)
        assignment = Assignment(suite, component.language, component.score == "share", limits)
        if not self._checker:
            return assignment
        if not isinstance(suite, StdioSuite | CallSuite):
            return Failure(
                "invalid", "a `checker` needs tests with inputs and outputs, and these are asserts"
            )
        return replace(assignment, checker=self._checker, metadata=dict(rollout.metadata))


def _plain_prompt(rollout: Rollout) -> str:
    """Only text is continued, and messages are not."""
    return rollout.prompt if isinstance(rollout.prompt, str) else ""
