"""A reward-model component: reuse stored scores, and have the rest computed."""

import json
import math
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial

from rewardline._gpu_workers.inputs.encoding import Encoded, EncodingError
from rewardline._gpu_workers.runner import Computed, Logits, Reading, Runner, fail
from rewardline._pipeline.common.json_values import content_hash
from rewardline._pipeline.components.reward_model import RewardModel
from rewardline._pipeline.rollouts.reasoning import DEFAULT_MARKS, Marks
from rewardline._pipeline.rollouts.text import as_messages, completion_text, turn_text
from rewardline._pipeline.rollouts.types import Failure, Outcome, Rollout, Verdict, View
from rewardline._workers.runtime.interface import (
    Job,
    Postponed,
    ScoreFuture,
    VerdictStore,
    WorkerBroken,
    resolve,
)


def conversation(rollout: Rollout, view: View, marks: Marks = DEFAULT_MARKS) -> list[dict[str, str]]:
    turns = [
        {"role": turn["role"], "content": turn_text(turn)} for turn in as_messages(rollout.prompt, "user")
    ]
    completion = completion_text(rollout, view, marks)
    if turns and turns[-1]["role"] == "assistant":
        # The prompt began the assistant's turn, and templates refuse two of those in a row.
        begun = turns.pop()["content"]
        completion = (marks.final_text(begun) if view == "answer" else begun) + completion
    return [*turns, {"role": "assistant", "content": completion}]


def misfit(component: RewardModel, labels: list[str]) -> str | None:
    fits = component.outputs.keys() <= set(labels) if component.outputs else len(labels) == 1
    return None if fits else f"should name some of the model's logits: {', '.join(labels)}"


class ModelScorer:
    def __init__(
        self,
        component: RewardModel,
        reading: Reading,
        runner: Runner,
        fingerprint: str,
        verdicts: VerdictStore,
    ) -> None:
        self._component, self._reading, self._runner = component, reading, runner
        self._fingerprint, self._verdicts = fingerprint, verdicts

    def room(self, held: int) -> int:
        return self._runner.room(held)

    def start(self, jobs: Sequence[Job]) -> list[ScoreFuture]:
        """Runs in a task's thread, so that tokenising overlaps with the forward pass."""
        view, marks = self._component.view, self._component.marks
        problem = misfit(self._component, self._reading.labels)
        pendings: list[ScoreFuture] = [Future() for _ in jobs]
        readable: list[tuple[Job, Encoded, str, ScoreFuture]] = []
        for job, pending in zip(jobs, pendings, strict=True):
            messages = conversation(job.rollouts[0], view, marks)
            try:
                if problem:
                    raise EncodingError(f"outputs: {problem}")
                readable.append((job, self._reading.encode(messages), content_hash(messages), pending))
            except EncodingError as error:
                pending.set_result([Outcome(Failure("invalid", str(error)))])
        unscored = []
        for fingerprint in {self._fingerprint_of(encoded) for _, encoded, _, _ in readable}:
            alike = [each for each in readable if self._fingerprint_of(each[1]) == fingerprint]
            stored = self._verdicts.find([request for _, _, request, _ in alike], [fingerprint])
            for job, encoded, request, pending in alike:
                if request in stored:
                    pending.set_result([self._outcome(stored[request].reply, fingerprint, 0, None)])
                else:
                    unscored.append((job, encoded, request, pending))
        running = self._runner.run([(job, encoded) for job, encoded, _, _ in unscored])
        for (_, encoded, request, pending), computed in zip(unscored, running, strict=True):
            computed.add_done_callback(partial(self._computed, encoded, request, pending))
            pending.add_done_callback(partial(_cancel, computed))
        return pendings

    def _fingerprint_of(self, encoded: Encoded) -> str:
        """`pooling` changes the score only of an input that ends with the pad."""
        return f"{self._fingerprint}+before-pad" if encoded.closing_pads else self._fingerprint

    def _computed(self, encoded: Encoded, request: str, pending: ScoreFuture, computed: Computed) -> None:
        if computed.cancelled():
            return
        error = computed.exception()
        if isinstance(error, WorkerBroken):
            fail(pending, error)
            return
        end = Failure("crash", repr(error)) if error else computed.result()
        labels = self._reading.labels
        if isinstance(end, Logits) and len(end.values) != len(labels):
            end = Failure("invalid", f"got {len(end.values)} logits from a model with {len(labels)} labels")
        if not isinstance(end, Logits):
            resolve(pending, end if isinstance(end, Postponed) else [Outcome(end)])
            return
        reply = json.dumps({"logits": dict(zip(labels, end.values, strict=True)), "cut_tokens": encoded.cut})
        tokens, fingerprint = len(encoded.ids), self._fingerprint_of(encoded)
        if all(map(math.isfinite, end.values)):
            self._verdicts.keep(
                Verdict(request, fingerprint, reply, self._component.model, tokens, None, end.latency)
            )
        resolve(pending, [self._outcome(reply, fingerprint, tokens, end.latency)])

    def _outcome(self, reply: str, fingerprint: str, tokens: int, latency: float | None) -> Outcome:
        logits = json.loads(reply)["logits"]
        score = logits if self._component.outputs else next(iter(logits.values()))
        return Outcome(score, reply, fingerprint, tokens, None, latency)


def _cancel(computed: Computed, _: ScoreFuture) -> None:
    computed.cancel()
