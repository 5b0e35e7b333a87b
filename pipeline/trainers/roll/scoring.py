"""A call of ROLL's reward worker, in plain lists."""

import asyncio
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import dropwhile, groupby
from typing import Any

from rewardline._pipeline.common.errors import ConfigError
from rewardline._pipeline.common.json_values import to_jsonable
from rewardline._pipeline.trainers import TrainerAdapter, TrainerCapabilities, media
from rewardline._pipeline.trainers.monitoring import ROLLOUTS_IN_A_STEP, RunningMeans
from rewardline._pipeline.trainers.tokens import completion_of, prompt_of
from rewardline._pipeline.trainers.whole_groups import WholeGroups, filled_rewards

LOOP = "rewardline.trainers.roll.RolloutLoop"
_NOT_METADATA = ("messages", "prompt", "rollout_id", "multi_modal_data", "multi_modal_inputs")


@dataclass(frozen=True)
class RollRow:
    prompt: list[int]
    response: list[int]
    length: int
    columns: Mapping[str, Any]


@dataclass(frozen=True)
class RollReply:
    values: list[float]
    """NaN in a group that the loop must drop."""
    scores: list[float]
    metrics: dict[str, float]


class RollScoring:
    """`pipeline` and `worker` are ROLL's configs. If `looped`, our RolloutLoop makes the calls."""

    def __init__(self, pipeline: Any, worker: Any, looped: bool) -> None:
        # At generate_opt_level 0 a call holds a slice of the step, and no loop runs.
        sliced = getattr(pipeline, "generate_opt_level", 1) == 0
        self._looped = looped and not sliced
        whole = self._looped or not (sliced or getattr(pipeline, "is_num_return_sequences_expand", False))
        name = "ROLL" if self._looped else f"ROLL without `user_defined_rollout_loop_cls: {LOOP}`"
        trainer = TrainerCapabilities(
            "ROLL at `generate_opt_level: 0`" if sliced else name,
            holds="group" if whole else "rollout",
            masks=self._looped,
            for_turns="use its agentic pipeline, as rewardline.trainers.roll.AgenticPipeline",
            package="roll",
        )
        self.adapter = TrainerAdapter(trainer, default_run=getattr(pipeline, "exp_name", None), connect=False)
        if self.adapter.output == "advantage":
            _check_advantages_pass(pipeline, worker)
        self._groups = WholeGroups(self.adapter, _rollouts_in_a_step(pipeline, worker))

    async def score(self, tokenizer: Any, rows: Sequence[RollRow], meta: Mapping[str, Any]) -> RollReply:
        split, step = "validation" if _validates(meta) else "train", meta.get("global_step")
        siblings = groupby(rows, lambda row: (row.prompt, to_jsonable(self._fields(row)), self._images(row)))
        groups = [self._group(tokenizer, list(each)) for _, each in siblings]
        values, scores, started = [], [], time.monotonic()
        summary = RunningMeans()  # of this call alone, since ROLL averages over rows
        for scored in await asyncio.gather(*(self._groups.score(group, step, split) for group in groups)):
            summary.see(scored.rollouts, time.monotonic() - started)
            if split == "train":
                values += scored.values or [math.nan] * len(scored.rollouts)
                scores += filled_rewards(scored.rollouts)
            else:
                rewards = [math.nan if one.reward is None else one.reward for one in scored.rollouts]
                values += rewards
                scores += rewards
        return RollReply(values, scores, summary.take("rewardline/"))

    def _fields(self, row: RollRow) -> dict[str, Any]:
        return self.adapter.fields(row.columns, "ground_truth", skip=_NOT_METADATA)

    def _images(self, row: RollRow) -> Any:
        """Prompts of the same tokens may differ in these alone."""
        if not any(rubric.sends_images for rubric in self.adapter.rubrics.values()):
            return None
        for_engine = (row.columns.get("multi_modal_data") or {}).get("multi_modal_data") or {}
        images = media.images_of(for_engine) or media.images_of(row.columns)
        return images.tolist() if hasattr(images, "tolist") else images

    def _group(self, tokenizer: Any, rows: Sequence[RollRow]) -> dict[str, Any]:
        first = rows[0]
        ids = list(dropwhile(lambda token: token == tokenizer.pad_token_id, first.prompt))
        fields = self._fields(first)
        prompt = prompt_of(first.columns, tokenizer.decode(ids, skip_special_tokens=False))
        return fields | {
            "id": first.columns.get("rollout_id"),
            "prompt": media.beside(self.adapter.rubrics[fields["rubric"]], prompt, self._images(first)),
            "completions": [completion_of(tokenizer, row.response) for row in rows],
            "lengths": [row.length for row in rows],
        }


def _validates(meta: Mapping[str, Any]) -> bool:
    """ROLL does not tell a worker, but its pipelines begin the two kinds of batch with different keys."""
    return bool(meta.get("is_val", "is_offload_states" in meta and "collect_unfinished" not in meta))


def _rollouts_in_a_step(pipeline: Any, worker: Any) -> int:
    """The share of one worker, since they take turns."""
    step = getattr(pipeline, "rollout_batch_size", 0) * getattr(pipeline, "num_return_sequences_in_group", 0)
    return math.ceil(step / (getattr(worker, "world_size", None) or 1)) or ROLLOUTS_IN_A_STEP


def _check_advantages_pass(pipeline: Any, worker: Any) -> None:
    if getattr(pipeline, "adv_estimator", "reinforce") != "reinforce":
        raise ConfigError(
            f"adv_estimator: {pipeline.adv_estimator} would take our advantages for rewards; choose reinforce"
        )
    for key in ("norm_mean_type", "norm_std_type", "whiten_rewards", "whiten_advantages"):
        if getattr(pipeline, key, None):
            raise ConfigError(f"{key}: would normalise our advantages again; leave it unset")
    if hasattr(worker, "query_filter_config") and worker.query_filter_config.type == "mean_filter":
        raise ConfigError("query_filter_config: a group's mean advantage is always 0; choose std_filter")
