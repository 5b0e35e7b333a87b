"""The worker of one reward model."""

import json
import logging
import math
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from gpu_workers.engine import Encoded, EncodingError, ModelError, TorchEngine
from pipeline.config.components import Component, RewardModel
from pipeline.config.schema import Config
from pipeline.errors import first_line
from pipeline.plain import digest
from pipeline.views import as_messages, completion_text, turn_text
from pipeline.vocabulary import Failure, Outcome, Rollout, Verdict, View, chunk_size, gpu_queue
from workers.scorer import Job, Pending, Scorer, VerdictStore, resolve

log = logging.getLogger("rewardline")

Conversation = list[dict[str, str]]


def conversation(rollout: Rollout, view: View) -> Conversation:
    turns = [
        {"role": turn["role"], "content": turn_text(turn)} for turn in as_messages(rollout.prompt, "user")
    ]
    completion = completion_text(rollout, view)
    if turns and turns[-1]["role"] == "assistant":
        # The prompt began the assistant's turn, and templates refuse two of those in a row.
        begun = turns.pop()["content"]
        completion = completion if view == "answer" and "<think>" in begun else begun + completion
    return [*turns, {"role": "assistant", "content": completion}]


class RewardModels:
    def __init__(self, name: str, config: Config) -> None:
        model = config.sections.models[name]
        try:
            self.engine = TorchEngine(
                config.model_path(name),
                device=model.device,
                dtype=model.dtype,
                max_length=model.max_length,
                batch_tokens=model.batch_tokens,
            )
        except ModelError as error:
            raise config.error(["models", name, "path"], str(error)) from None
        self.name = name
        self.fingerprint = f"{model.path}@{digest([self.engine.fingerprint, model.version])[:12]}"
        self.forward = ThreadPoolExecutor(1, "forward")
        for path, _, component in config.components():
            if (
                isinstance(component, RewardModel)
                and component.model == name
                and (problem := self.misfit(component))
            ):
                raise config.error([*path, "outputs"], problem)
        log.info("%s runs on %s", name, self.engine.description)

    def misfit(self, component: RewardModel) -> str | None:
        labels = self.engine.labels
        fits = component.outputs.keys() <= set(labels) if component.outputs else len(labels) == 1
        return None if fits else f"should name some of the model's logits: {', '.join(labels)}"

    def scorer(self, name: str, component: Component, verdicts: VerdictStore) -> Scorer:
        assert isinstance(component, RewardModel)
        return ModelScorer(self, component, verdicts)

    def trial(self) -> list[tuple[str, str, bool]]:
        sample = conversation(Rollout(0, "What is 2 + 2?", "The answer is 4."), "answer")
        try:
            [logits] = self.engine.score([self.engine.encode(sample)])
        except Exception as error:
            return [(f"models.{self.name}", first_line(error), False)]
        found = f"gave {', '.join(f'{logit:.3g}' for logit in logits)} on {self.engine.description}"
        return [(f"models.{self.name}", found, all(map(math.isfinite, logits)))]


class ModelScorer:
    def __init__(self, model: RewardModels, component: RewardModel, verdicts: VerdictStore) -> None:
        self._model, self._component, self._verdicts = model, component, verdicts

    def room(self, held: int) -> int:
        chunk = chunk_size(gpu_queue(self._model.name))
        return chunk if held <= chunk else 0  # one chunk runs while the next is tokenised

    def start(self, jobs: Sequence[Job]) -> list[Pending]:
        conversations = [conversation(job.rollouts[0], self._component.view) for job in jobs]
        requests = [digest(each) for each in conversations]
        stored = self._verdicts.find(requests, [self._model.fingerprint])
        pendings: list[Pending] = [Future() for _ in jobs]
        unscored = []
        for request, messages, pending in zip(requests, conversations, pendings, strict=True):
            try:
                if problem := self._model.misfit(self._component):
                    pending.set_result([Outcome(Failure("invalid", f"outputs: {problem}"))])
                elif request in stored:
                    pending.set_result([self._outcome(stored[request].reply, 0, None)])
                else:
                    unscored.append((request, self._model.engine.encode(messages), pending))
            except EncodingError as error:
                pending.set_result([Outcome(Failure("invalid", str(error)))])
        if unscored:
            self._model.forward.submit(self._score, unscored)
        return pendings

    def _score(self, inputs: list[tuple[str, Encoded, Pending]]) -> None:
        inputs = [each for each in inputs if not each[2].cancelled()]
        started = time.perf_counter()
        try:
            results = self._model.engine.score([encoded for _, encoded, _ in inputs])
        except Exception as error:
            # Halving ends with the one input that cannot be scored, or with halves that fit in memory.
            if len(inputs) == 1:
                resolve(
                    inputs[0][2], [Outcome(Failure("crash", f"{type(error).__name__}: {first_line(error)}"))]
                )
            for half in (inputs[::2], inputs[1::2]) if len(inputs) > 1 else ():
                self._model.forward.submit(self._score, half)
            return
        latency = time.perf_counter() - started
        for (request, encoded, pending), logits in zip(inputs, results, strict=True):
            reply = json.dumps(
                {
                    "logits": dict(zip(self._model.engine.labels, logits, strict=True)),
                    "cut_tokens": encoded.cut,
                }
            )
            tokens = len(encoded.ids)
            if all(map(math.isfinite, logits)):
                self._verdicts.keep(
                    Verdict(request, self._model.fingerprint, reply, self._model.name, tokens, None, latency)
                )
            resolve(pending, [self._outcome(reply, tokens, latency)])

    def _outcome(self, reply: str, tokens: int, latency: float | None) -> Outcome:
        logits = json.loads(reply)["logits"]
        score = logits if self._component.outputs else next(iter(logits.values()))
        return Outcome(score, reply, self._model.fingerprint, tokens, None, latency)
