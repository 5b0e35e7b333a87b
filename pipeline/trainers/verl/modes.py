"""What only verl's driver can do: tell validation from training, see masks, log, stop, and lend the GPU."""

import time
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import ray
from omegaconf import OmegaConf
from verl.trainer.ppo.reward import resolve_reward_manager_cls
from verl.trainer.ppo.v1 import PPOTrainer, get_trainer_cls, register_trainer
from verl.utils.tensordict_utils import assign_non_tensor_data

from rewardline._pipeline.common.errors import ConfigError, RewardlineError
from rewardline._pipeline.rollouts.results import RolloutResult
from rewardline._pipeline.trainers.monitoring import FailureGuard
from rewardline._pipeline.trainers.transcripts import reads_turns
from rewardline._pipeline.trainers.verl import turns
from rewardline._pipeline.trainers.verl.after_sampling import output_places, score_batch
from rewardline._pipeline.trainers.verl.manager import ActorReport, RewardManager
from rewardline._pipeline.trainers.verl.rows import SIZE_COLUMN, SPLIT_COLUMN, VALIDATION_SPLIT
from rewardline._pipeline.trainers.verl.settings import MODE_KEY, VerlSettings, colocated_models

_KEPT_BY_VERL = {"validate", "agent_name", "__rollout_n__", "__do_sample__"}


def register_modes() -> None:
    for mode in ("sync", "colocate_async", "separate_async"):
        verls = get_trainer_cls(mode)
        ours = type(f"Rewardline{verls.__name__}", (_Driver, verls), {"_verls_mode": mode})
        register_trainer(f"rewardline_{mode}")(ours)


class _Labelling:
    """Stands before verl's agent loop manager, and adds columns that then reach each reward."""

    def __init__(self, agents: Any) -> None:
        self._agents = agents
        self.columns: dict[str, list[str]] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._agents, name)

    def generate_sequences(self, prompts: Any) -> Any:
        names = set(prompts.keys())
        validating = "validate" in names and bool(prompts["validate"])
        assign_non_tensor_data(prompts, SPLIT_COLUMN, VALIDATION_SPLIT if validating else "train")
        if "__rollout_n__" in names:
            prompts.set(SIZE_COLUMN, prompts.get("__rollout_n__"))
        self.columns["val" if validating else "train"] = sorted((names | {SPLIT_COLUMN}) - _KEPT_BY_VERL)
        return self._agents.generate_sequences(prompts)


class _Driver(PPOTrainer):  # type: ignore[misc]
    _verls_mode: str
    reward_loop_manager: Any

    def __init__(self, config: Any) -> None:
        config.trainer.v1.trainer_mode = self._verls_mode  # verl compares it with its own names
        OmegaConf.update(config, MODE_KEY, True, force_add=True)
        if not issubclass(resolve_reward_manager_cls(config), RewardManager):
            raise ConfigError("reward.reward_manager: rewardline's trainer modes need its RewardManager")
        settings = VerlSettings(config)
        self._adapter = settings.adapter()
        self._scores_after_sampling = self._must_score_after_sampling(settings)
        # When every group fails, an asynchronous trainer replaces them for ever within one step.
        self._stall_guard = FailureGuard(config.data.train_batch_size * config.actor_rollout_ref.rollout.n)
        self._reward_actors: Sequence[Any] = []
        super().__init__(config)

    def _must_score_after_sampling(self, settings: VerlSettings) -> bool:
        possible = self._verls_mode != "separate_async" and not settings.filters_groups
        if (models := colocated_models(self._adapter)) and not possible:
            raise ConfigError(
                f"the model '{models[0]}' is colocated, so it can score only while generation pauses; "
                "that rules out separate_async and algorithm.filter_groups"
            )
        # A rollout that waited in its actor would wait on for a sibling that verl has dropped.
        waits = any(rubric.needs_siblings for rubric in self._adapter.rubrics.values())
        needs_masks = any(map(reads_turns, self._adapter.rubrics.values()))  # which no actor is shown
        return possible and (bool(models) or waits or needs_masks)

    def on_init_end(self) -> None:
        super().on_init_end()
        self._reward_actors = self.reward_loop_manager.reward_loop_worker_handles
        if self._scores_after_sampling:
            # verl then frees the GPUs, in validation too, and calls `_compute_reward_colocate`.
            self.reward_loop_manager = SimpleNamespace(reward_loop_worker_handles=None)

    def fit(self, agent_loop_manager: Any) -> Any:
        return super().fit(_Labelling(agent_loop_manager))

    def _compute_reward_colocate(self, batch: Any, metrics: Any = None) -> Any:
        columns, started = self.agent_loop_manager.columns[batch.partition_id], time.monotonic()
        kept, results = score_batch(self._adapter, self.tokenizer, batch, columns)
        self._see(results, started, "train" if batch.partition_id == "train" else VALIDATION_SPLIT)
        return kept

    def _compute_advantage(self, batch: Any, metrics: Any) -> Any:
        by_turn = any(rubric.advantage.turns for rubric in self._adapter.rubrics.values())
        token = turns.places.set(output_places(batch) if by_turn else None)
        try:
            return super()._compute_advantage(batch, metrics)
        finally:
            turns.places.reset(token)

    def _add_prompts_to_generate(self, num_prompts: int) -> Any:
        self._hear_from_actors()
        return super()._add_prompts_to_generate(num_prompts)

    def _step_once(self, *arguments: Any, **keywords: Any) -> Any:
        try:
            return super()._step_once(*arguments, **keywords)
        finally:  # an actor's error is the cause, if verl found nothing to train on
            self._hear_from_actors()

    def step(self, metrics: dict[str, Any], timing_raw: Any) -> Any:
        batch = super().step(metrics, timing_raw)
        metrics.update(self._adapter.summary())
        return batch

    def _validate(self) -> Any:
        metrics = super()._validate()
        self._hear_from_actors()
        return metrics | self._adapter.summary(VALIDATION_SPLIT, "val-aux/rewardline/")

    def _hear_from_actors(self) -> None:
        reports: list[ActorReport] = ray.get(
            [actor.__ray_call__.remote(_report) for actor in self._reward_actors]
        )
        for report in reports:
            if report.error:
                raise RewardlineError(f"a reward actor could not score a rollout: {report.error}")
            for one, waited, split in report.results:
                self._see([one], time.monotonic() - waited, split)

    def _see(self, results: list[RolloutResult], started: float, split: str) -> None:
        self._adapter.record(results, started, step=self.global_steps, split=split)
        if split == "train":
            self._stall_guard.see(results, None, False)


def _report(reward_loop_worker: Any) -> ActorReport:
    manager: RewardManager = reward_loop_worker.reward_manager
    return manager._take_report()
