"""ROLL's agentic pipeline. The driver reads REWARDLINE_CONFIG and the other variables.

pipeline_cls: rewardline.trainers.roll.AgenticPipeline
"""

from typing import Any

import torch
from roll.distributed.scheduler.protocol import DataProto
from roll.pipeline.agentic import agentic_pipeline

from rewardline._pipeline.common.errors import ConfigError, InputError
from rewardline._pipeline.trainers.roll.episodes import EpisodeRow, EpisodeScoring
from rewardline._pipeline.trainers.transcripts import TokenRow
from rewardline._pipeline.trainers.turn_masks import turn_spans

_COLUMNS = ("traj_group_id", "traj_id", "step", "step_scores", "state_hash", "tags")


class AgenticPipeline(agentic_pipeline.AgenticPipeline):  # type: ignore[misc]
    """Scores each step's episodes with a rubric, and trains on a row for each turn."""

    def __init__(self, pipeline_config: Any) -> None:
        self._scoring = EpisodeScoring(pipeline_config)  # refuses before any worker starts
        for name, rubric in self._scoring.adapter.rubrics.items():
            if rubric.sends_images:
                raise ConfigError(
                    f"the rubric '{name}' has `images: send`, and ROLL's episodes keep no images for a judge"
                )
        super().__init__(pipeline_config)

    def adjust_batch(self, data: DataProto, mode: str = "copy") -> DataProto:
        """The last place where episodes are whole: ROLL's own method copies or deletes rows at random."""
        ids, masks, real = (data.batch[key] for key in ("input_ids", "response_mask", "attention_mask"))
        columns = {name: data.non_tensor_batch[name] for name in _COLUMNS if name in data.non_tensor_batch}
        rows = [
            EpisodeRow(
                TokenRow(ids[at][keep].tolist(), masks[at][keep].tolist()),
                {name: column[at] for name, column in columns.items()},
            )
            for at, keep in enumerate(real.bool())
        ]
        advantages = self._scoring.advantages(self.tokenizer, rows, data.meta_info["global_step"])
        turns = [
            (at, span, value)
            for at, values in enumerate(advantages)
            for span, value in zip(turn_spans(masks[at] * real[at]), values, strict=True)
        ]
        if len(turns) > len(rows) and "multi_modal_inputs" in data.non_tensor_batch:
            raise InputError("a row with images cannot be cut into turns; keep one turn in each row")
        by_turn = data.select_idxs([at for at, _, _ in turns])
        mask = masks.new_zeros(len(turns), masks.size(1))
        scores = torch.zeros_like(mask, dtype=torch.float32)
        for at, (_, (start, end), value) in enumerate(turns):
            mask[at, start:end], scores[at, end - 1] = 1, value
            # ROLL puts a row's reward on its last token, and drops it if that token is not trained.
            by_turn.batch["attention_mask"][at, end:] = 0
        by_turn.batch["response_mask"], by_turn.batch["scores"] = mask, scores
        by_turn.meta_info["metrics"] = data.meta_info.get("metrics", {}) | self._scoring.adapter.summary()
        return super().adjust_batch(by_turn, mode)
