"""AReaL.

trainer.train(
    workflow="rewardline.trainers.areal.Workflow",
    workflow_kwargs=dict(gconfig=config.gconfig, tokenizer=config.tokenizer_path, config="rewards.yaml"),
)
"""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

import torch
from areal import workflow_context
from areal.utils import logging, stats_tracker
from areal.utils.perf_tracer import trace_session
from areal.workflow.rlvr import RLVRWorkflow

from rewardline._pipeline.common.errors import RewardlineError
from rewardline._pipeline.config.loading import ConfigSource
from rewardline._pipeline.trainers import monitoring, tokens, whole_groups
from rewardline._pipeline.trainers.areal import scoring

_log = logging.getLogger("rewardline")
_place: ContextVar[tuple[scoring.GroupBarrier, int]] = ContextVar("rewardline_place")


class _Dropped(Exception):
    """Leaves RLVRWorkflow's episode before it logs a reward."""


class Workflow(RLVRWorkflow):  # type: ignore[misc]
    """AReaL's single-turn workflow, with a rubric in place of `reward_fn` and no limit on its time.

    `config`, `run`, `url`, `output`, `rubric` and `rubric_field` default to their REWARDLINE_ variables.
    `actor`, AReaL's `config.actor`, is checked for settings that would change our advantages.
    Training stops when every group has been dropped for three times `rollouts_in_a_step` rollouts.
    Other keywords go to RLVRWorkflow.
    """

    def __init__(
        self,
        gconfig: Any,
        tokenizer: Any,
        config: ConfigSource | None = None,
        run: str | None = None,
        *,
        url: str | None = None,
        output: str | None = None,
        rubric: str | Mapping[str, str] | None = None,
        rubric_field: str | None = None,
        actor: Any = None,
        rollouts_in_a_step: int = monitoring.ROLLOUTS_IN_A_STEP,
        **options: Any,
    ) -> None:
        # Given a name, the base class builds no process pool; given None later, it imports nothing.
        super().__init__(reward_fn="", gconfig=gconfig, tokenizer=tokenizer, **options)
        self.reward_fn = None
        self._scoring = scoring.scoring(
            config=config,
            run=run,
            url=url,
            output=output,
            rubric=rubric,
            rubric_field=rubric_field,
            rollouts_in_a_step=rollouts_in_a_step,
        )
        self._barriers = scoring.GroupBarriers(self._scoring)
        if actor is not None:
            self._scoring.check(actor)

    async def arun_episode(self, engine: Any, data: dict[str, Any]) -> dict[str, torch.Tensor] | None:
        context = workflow_context.get()
        if self._scoring.stopped and not context.is_eval:
            return self._without_rewards()
        try:
            async with self._barriers.attend(context, data, engine.get_version()) as (barrier, position):
                _place.set((barrier, position))
                trajectory: dict[str, torch.Tensor] = await super().arun_episode(engine, data)
        except _Dropped:
            return None
        except RewardlineError as error:
            if not context.is_eval:
                self._scoring.stopped = error
            raise
        assert barrier.scored and barrier.scored.values
        trajectory["rewards"].fill_(barrier.scored.values[position])
        if barrier.scored.rollouts[position].reward is None:
            trajectory["loss_mask"].zero_()
        return trajectory

    @trace_session("reward")  # type: ignore[untyped-decorator]
    async def _compute_rewards(self, resp: Any, prompt_str: str, task_data: dict[str, Any]) -> float:
        """The reward, even under output="advantage", since AReaL logs this number."""
        barrier, position = _place.get()
        prompt = tokens.prompt_of(task_data, prompt_str)
        text = tokens.completion_of(self.tokenizer, resp.output_tokens)
        if await barrier.score(position, task_data, prompt, text, len(resp.output_tokens)):
            summary = self._scoring.adapter.summary(barrier.split)
            stats_tracker.get(workflow_context.stat_scope()).scalar(**summary)
        if not (barrier.scored and barrier.scored.values):
            raise _Dropped
        return whole_groups.filled_rewards(barrier.scored.rollouts)[position]

    def _without_rewards(self) -> dict[str, torch.Tensor]:
        """AReaL logs a workflow's exception and samples on for ever. A trajectory is all that reaches the
        trainer, and one without `rewards` stops it before any update."""
        _log.error("stopping the trainer: %s", self._scoring.stopped)
        ones = torch.ones(1, 2, dtype=torch.int32)
        tensors = {"input_ids": ones, "loss_mask": ones, "versions": ones, "attention_mask": ones.bool()}
        return tensors | {"logprobs": torch.zeros(1, 2)}
