"""The worker of one reward model: run here by torch or vLLM, served elsewhere, or generating for judges."""

import logging
import math
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from rewardline._gpu_workers.batcher import Batcher
from rewardline._gpu_workers.colocation import Colocation
from rewardline._gpu_workers.inputs.encoding import EncodingError
from rewardline._gpu_workers.inputs.model_files import ModelError
from rewardline._gpu_workers.runner import Reading, Runner
from rewardline._gpu_workers.scorer import ModelScorer, conversation, misfit
from rewardline._pipeline.common.errors import first_line
from rewardline._pipeline.common.json_values import content_hash
from rewardline._pipeline.common.worker_kinds import gpu_queue
from rewardline._pipeline.components.base import Component
from rewardline._pipeline.components.reward_model import RewardModel
from rewardline._pipeline.config.file import Config
from rewardline._pipeline.rollouts.types import Rollout
from rewardline._pipeline.store.db.connection import Database
from rewardline._workers.runtime.interface import Backend, Finding, Scorer, VerdictStore

if TYPE_CHECKING:
    from rewardline._gpu_workers.inputs.model_text import ModelText
    from rewardline._gpu_workers.torch_engine.engine import TorchEngine
    from rewardline._gpu_workers.vllm_engine.engine import VllmEngine
    from rewardline._gpu_workers.vllm_engine.server import VllmServer

log = logging.getLogger("rewardline")

# SGLang refuses an input as long as its limit, which is 6 under the model's length.
SGLANG_RESERVED_TOKENS = 7
SAMPLE = conversation(Rollout(0, "What is 2 + 2?", "The answer is 4."), "answer")


def make_backend(queue: str, config: Config, database: Database | None) -> Backend:
    name = queue.removeprefix(gpu_queue(""))
    model = config.sections.models[name]
    kind = (
        GenerativeBackend if model.task == "generate" else RemoteBackend if model.endpoints else LocalBackend
    )
    try:
        return kind(name, config, database)
    except ModelError as error:
        raise config.error(["models", name, "path"], str(error)) from None


def _vllm_server(name: str, config: Config) -> "VllmServer":
    from rewardline._gpu_workers.vllm_engine.server import VllmServer

    model = config.sections.models[name]
    return VllmServer(
        config.model_path(name),
        task=model.task,
        served_name=name,
        python=model.python,
        host=model.host,
        api_key=model.as_endpoint(name).api_key(),
        dtype=model.dtype,
        max_length=model.max_length,
        args=model.args,
        sleeps=model.colocated,
        trust_remote_code=model.trust_remote_code,
    )


def _model_text(name: str, config: Config) -> "ModelText":
    from rewardline._gpu_workers.inputs.model_text import ModelText

    model = config.sections.models[name]
    return ModelText(
        config.model_path(name),
        model.max_length,
        model.pooling,
        trust_remote_code=model.trust_remote_code,
        reserved_tokens=SGLANG_RESERVED_TOKENS if model.engine == "sglang" else 0,
    )


class ClassifierBackend:
    """What the two kinds of discriminative model share."""

    def __init__(self, name: str, config: Config, reading: Reading, identity: Any) -> None:
        model = config.sections.models[name]
        self._name, self._reading = name, reading
        self._fingerprint = f"{model.path}@{content_hash([identity, model.version])[:12]}"
        for path, _, component in config.components():
            if (
                isinstance(component, RewardModel)
                and component.model == name
                and (problem := misfit(component, reading.labels))
            ):
                raise config.error([*path, "outputs"], problem)

    def scorer(self, name: str, component: Component, verdicts: VerdictStore) -> Scorer:
        assert isinstance(component, RewardModel)
        return ModelScorer(component, self._reading, self._runner(component), self._fingerprint, verdicts)

    def _runner(self, component: RewardModel) -> Runner:
        raise NotImplementedError


class LocalBackend(ClassifierBackend):
    def __init__(self, name: str, config: Config, database: Database | None) -> None:
        model = config.sections.models[name]
        self._engine = _engine(name, config)
        super().__init__(name, config, self._engine, self._engine.fingerprint)
        probe = None
        with suppress(EncodingError):  # a template may insist on a system message
            probe = self._engine.encode(SAMPLE)
        self._batcher = Batcher(
            self._engine, awake=False, lanes=2 if model.engine == "vllm" else 1, probe=probe
        )
        self._residency = None
        if model.colocated and database:
            self._residency = Colocation(database, name, True, self._batcher, lambda: None)
        else:
            self._batcher.wake()

    def _runner(self, component: RewardModel) -> Runner:
        return self._batcher

    def check(self) -> list[Finding]:
        try:
            [logits] = self._engine.score([self._engine.encode(SAMPLE)])
        except Exception as error:
            return [(f"models.{self._name}", first_line(error), False)]
        found = f"gave {', '.join(f'{logit:.3g}' for logit in logits)}; {self._engine.description}"
        return [(f"models.{self._name}", found, all(map(math.isfinite, logits)))]

    def close(self) -> None:
        if self._residency:
            self._residency.close()


def _engine(name: str, config: Config) -> "TorchEngine | VllmEngine":
    """Each is imported only when it is wanted, since that takes seconds."""
    model, path = config.sections.models[name], config.model_path(name)
    if model.engine == "vllm":
        from rewardline._gpu_workers.vllm_engine.engine import VllmEngine

        text = _model_text(name, config)
        return VllmEngine(
            text, _vllm_server(name, config), batch_tokens=model.batch_tokens, dtype=model.dtype
        )
    from rewardline._gpu_workers.torch_engine.engine import TorchEngine, missing_gpu

    if model.device is None and (cause := missing_gpu()):
        log.warning(
            "NO GPU for the model %s: %s. It runs on the CPU, many times slower. "
            "Set `device: cuda` to make this an error, or `device: cpu` if it is meant.",
            name,
            cause,
        )
    return TorchEngine(
        path,
        device=model.device,
        dtype=model.dtype,
        max_length=model.max_length,
        pooling=model.pooling,
        trust_remote_code=model.trust_remote_code,
        batch_tokens=model.batch_tokens,
        compile=model.compile,
        asleep=model.colocated,
    )


class RemoteBackend(ClassifierBackend):
    def __init__(self, name: str, config: Config, database: Database | None) -> None:
        from rewardline._gpu_workers.remote import ClassifyEndpoint
        from rewardline._workers.endpoints.pool import EndpointPool

        model = config.sections.models[name]
        self._endpoints = {each: config.sections.endpoints[each] for each in model.endpoints or []}
        config.require_api_keys(self._endpoints)
        text = _model_text(name, config)
        served = sorted(
            {content_hash([each.model, each.version, each.params]) for each in self._endpoints.values()}
        )
        super().__init__(name, config, text, [text.identity, text.max_length, served])
        make = partial(ClassifyEndpoint, server="sglang" if model.engine == "sglang" else "vllm")
        self._endpoint_pool = EndpointPool(self._endpoints, make)

    def _runner(self, component: RewardModel) -> Runner:
        from rewardline._gpu_workers.remote import ServedRunner

        return ServedRunner(self._endpoint_pool, list(self._endpoints), component.give_up_after)

    def check(self) -> list[Finding]:
        from rewardline._workers.endpoints.trials import Trial

        return self._endpoint_pool.check(
            [Trial(each, self._reading.encode(SAMPLE)) for each in self._endpoints]
        )

    def close(self) -> None:
        """It holds nothing but connections."""


class GenerativeBackend:
    """Keeps vLLM running. The judge worker calls it, so no task ever comes here."""

    def __init__(self, name: str, config: Config, database: Database | None) -> None:
        config.require_api_keys([name])
        colocated = config.sections.models[name].colocated
        self._name, self._server = name, _vllm_server(name, config)
        if not (colocated and database):
            self._server.start()
        self._residency = database and Colocation(
            database, name, colocated, self._server, lambda: self._server.url
        )

    def scorer(self, name: str, component: Component, verdicts: VerdictStore) -> Scorer:
        raise AssertionError("a generative model is named by judges, and the loop refuses other uses")

    def check(self) -> list[Finding]:
        return [(f"models.{self._name}", "vLLM has started and is healthy", True)]

    def close(self) -> None:
        if self._residency:
            self._residency.close()
