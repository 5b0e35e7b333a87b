"""AReaL.

trainer.train(
    workflow="rewardline.trainers.areal.Workflow",
    workflow_kwargs=dict(gconfig=config.gconfig, tokenizer=config.tokenizer_path, config="rewards.yaml"),
)
"""

from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from copy import deepcopy
from typing import Any

import torch
from areal import workflow_context
from areal.api import RolloutWorkflow
from areal.utils import logging, stats_tracker
from areal.utils.data import concat_padded_tensors
from areal.utils.dynamic_import import import_from_string
from areal.utils.hf_utils import load_hf_tokenizer
from areal.utils.perf_tracer import trace_session
from areal.workflow.rlvr import RLVRWorkflow

from rewardline._pipeline.common.errors import ConfigError, RewardlineError
from rewardline._pipeline.config.loading import ConfigSource
from rewardline._pipeline.rollouts.results import RolloutResult
from rewardline._pipeline.trainers import media, monitoring, tokens, whole_groups
from rewardline._pipeline.trainers.areal import scoring, turns

_log = logging.getLogger("rewardline")
_place: ContextVar[tuple[scoring.GroupBarrier, int]] = ContextVar("rewardline_place")


class _Dropped(Exception):
    """Leaves an episode before it logs a reward."""


Trajectory = dict[str, torch.Tensor]


class _InGroups:
    """What both workflows do around an episode."""

    def _join(self, actor: Any, **options: Any) -> None:
        self._scoring = scoring.scoring(**options)
        self._barriers = scoring.GroupBarriers(self._scoring)
        if actor is not None:
            self._scoring.check(actor)

    async def _attend(
        self,
        engine: Any,
        data: dict[str, Any],
        episode: Callable[[Any, dict[str, Any]], Awaitable[Trajectory]],
    ) -> Trajectory | None:
        context = workflow_context.get()
        if self._scoring.stopped and not context.is_eval:
            return self._without_rewards()
        try:
            async with self._barriers.attend(context, data, engine.get_version()) as place:
                _place.set(place)
                return await episode(engine, data)
        except _Dropped:
            return None
        except RewardlineError as error:
            if not context.is_eval:
                self._scoring.stopped = error
            raise

    async def _score(self, data: dict[str, Any], rollout: Mapping[str, Any]) -> float:
        """The reward, even under output="advantage", since AReaL logs this number."""
        barrier, position = _place.get()
        if await barrier.score(position, data, rollout):
            summary = self._scoring.adapter.summary(barrier.split)
            stats_tracker.get(workflow_context.stat_scope()).scalar(**summary)
        if not (barrier.scored and barrier.scored.values):
            raise _Dropped
        return whole_groups.filled_rewards(barrier.scored.rollouts)[position]

    def _outcome(self) -> tuple[float, RolloutResult]:
        """What to train this episode on, and its result."""
        barrier, position = _place.get()
        assert barrier.scored and barrier.scored.values
        return barrier.scored.values[position], barrier.scored.rollouts[position]

    def _without_rewards(self) -> Trajectory:
        """AReaL logs a workflow's exception and samples on for ever. A trajectory is all that reaches the
        trainer, and one without `rewards` stops it before any update."""
        _log.error("stopping the trainer: %s", self._scoring.stopped)
        ones = torch.ones(1, 2, dtype=torch.int32)
        tensors = {"input_ids": ones, "loss_mask": ones, "versions": ones, "attention_mask": ones.bool()}
        return tensors | {"logprobs": torch.zeros(1, 2)}


class Workflow(_InGroups, RLVRWorkflow):  # type: ignore[misc]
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
        self._join(
            actor,
            config=config,
            run=run,
            url=url,
            output=output,
            rubric=rubric,
            rubric_field=rubric_field,
            rollouts_in_a_step=rollouts_in_a_step,
        )

    async def arun_episode(self, engine: Any, data: dict[str, Any]) -> Trajectory | None:
        return await self._attend(engine, data, self._episode)

    async def _episode(self, engine: Any, data: dict[str, Any]) -> Trajectory:
        trajectory: Trajectory = await super().arun_episode(engine, data)
        value, one = self._outcome()
        trajectory["rewards"].fill_(value)
        if one.reward is None:
            trajectory["loss_mask"].zero_()
        return trajectory

    @trace_session("reward")  # type: ignore[untyped-decorator]
    async def _compute_rewards(self, resp: Any, prompt_str: str, task_data: dict[str, Any]) -> float:
        rubric, images = self._scoring.rubric_for(task_data), media.images_of(task_data)
        rollout = {
            "prompt": media.beside(rubric, tokens.prompt_of(task_data, prompt_str), images),
            "completion": tokens.completion_of(self.tokenizer, resp.output_tokens),
            "length": len(resp.output_tokens),
        }
        return await self._score(task_data, rollout)


class TurnWorkflow(_InGroups, RolloutWorkflow):  # type: ignore[misc]
    """Runs another workflow's episodes, and returns a row for each turn with our advantage as its reward.

    `workflow` is a RolloutWorkflow's class or dotted path, built with `workflow_kwargs`. `tokenizer` is the
    policy's, or its path. The other keywords are those of `Workflow`.
    """

    def __init__(
        self,
        workflow: Any,
        workflow_kwargs: Mapping[str, Any],
        tokenizer: Any,
        config: ConfigSource | None = None,
        run: str | None = None,
        *,
        url: str | None = None,
        rubric: str | Mapping[str, str] | None = None,
        rubric_field: str | None = None,
        actor: Any = None,
        rollouts_in_a_step: int = monitoring.ROLLOUTS_IN_A_STEP,
    ) -> None:
        kind = import_from_string(workflow) if isinstance(workflow, str) else workflow
        if not (isinstance(kind, type) and issubclass(kind, RolloutWorkflow)):
            raise ConfigError(f"workflow: should be a subclass of AReaL's RolloutWorkflow, not {workflow!r}")
        self._workflow = kind(**workflow_kwargs)
        self.tokenizer = load_hf_tokenizer(tokenizer) if isinstance(tokenizer, str) else tokenizer
        self._join(
            actor,
            by_turn=True,
            config=config,
            run=run,
            url=url,
            output="advantage",
            rubric=rubric,
            rubric_field=rubric_field,
            rollouts_in_a_step=rollouts_in_a_step,
        )

    async def arun_episode(self, engine: Any, data: dict[str, Any]) -> Trajectory | None:
        return await self._attend(engine, data, self._episode)

    async def _episode(self, engine: Any, data: dict[str, Any]) -> Trajectory:
        # Siblings share `data`, and agents append their turns to its messages.
        rows = turns.rows_of(await self._workflow.arun_episode(engine, deepcopy(data)) or {})
        if not any(row["loss_mask"].any() for row in rows):
            raise _Dropped
        await self._score(data, turns.rollout_of(self._scoring.rubric_for(data), self.tokenizer, data, rows))
        value, one = self._outcome()
        trajectory: Trajectory = concat_padded_tensors(
            turns.turn_rows(rows, value, one.turn_advantages, masked=one.reward is None)
        )
        return trajectory
