"""verl's reward manager. Each of its Ray actors has one, and a group's rollouts meet in the store."""

import time
from asyncio import to_thread
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from verl.experimental.reward_loop.reward_manager.base import RewardManagerBase

from rewardline._pipeline.common.errors import InputError, RewardlineError
from rewardline._pipeline.rollouts.results import RolloutResult
from rewardline._pipeline.trainers import Masked
from rewardline._pipeline.trainers.verl.results import handed_reward, scores_of
from rewardline._pipeline.trainers.verl.rows import VerlOutput, read_rollout, split_of, stated_size
from rewardline._pipeline.trainers.verl.settings import VerlSettings


@dataclass
class ActorReport:
    """What an actor has seen. verl swallows an actor's exceptions, so our trainer modes come and ask."""

    results: list[tuple[RolloutResult, float, str]] = field(default_factory=list)
    """Each with its wait and its split."""
    error: str | None = None


class RewardManager(RewardManagerBase):  # type: ignore[misc]
    """Scores each rollout with its prompt, group and step. A masked rollout raises, and verl drops it."""

    def __init__(self, config: Any, tokenizer: Any, compute_score: Any = None, **_: Any) -> None:
        super().__init__(config, tokenizer, compute_score)
        self._settings = VerlSettings(config)
        self._adapter = self._settings.adapter()
        self._report = ActorReport()

    async def run_single(self, data: Any) -> dict[str, Any]:
        try:
            return await self._score(data)
        except Masked:
            raise
        except Exception as error:
            self._report.error = self._report.error or f"{type(error).__name__}: {error}"
            raise

    def _take_report(self) -> ActorReport:
        report, self._report = self._report, ActorReport()
        return report

    async def _score(self, data: Any) -> dict[str, Any]:
        items = [data[at] for at in range(len(data))]
        row = items[-1].non_tensor_batch
        if "raw_prompt" not in row:
            raise RewardlineError("verl sent no `raw_prompt`, which a dataset of its own kind always has")
        outputs = [_output(item) for item in items]
        rollout = await to_thread(read_rollout, self._adapter, self.tokenizer, row, outputs)
        rubric, split = self._adapter.rubrics[rollout.shared["rubric"]], split_of(row)
        step = int(row["global_steps"]) if "global_steps" in row else None
        place = self._place(row, split, rubric.needs_siblings)

        started = time.monotonic()
        one = await self._adapter.async_client.score(
            step=self._adapter.step_for(rollout.shared["rubric"], step),
            split=split,
            wait_for_group=rubric.needs_siblings,
            **place,
            **rollout.own,
            **rollout.shared,
        )
        if self._settings.in_our_mode:
            self._report.results.append((one, time.monotonic() - started, split))
        else:
            self._adapter.record([one], started, step=step, split=split)
        scores = scores_of(one, rubric)
        assert one.reward is not None
        return {
            "reward_score": handed_reward(one.reward, place.get("position", 0), rubric),
            "reward_extra_info": scores,
        }

    def _place(self, row: Mapping[str, Any], split: str, needs_siblings: bool) -> dict[str, Any]:
        """Nothing for a rollout that stands alone."""
        size = stated_size(row) or self._settings.group_size(split)
        if size is None or "uid" not in row or "session_id" not in row:
            problem = "verl sent no `uid` and `session_id`, or no size of the group"
        elif (position := int(row["session_id"])) >= size:
            problem = (
                f"rollout {position} is past its group's size, {size}; for `__rollout_n__`, or validation "
                "that the dataset does not mark, set trainer.v1.trainer_mode=rewardline_sync"
            )
        else:
            return {"group": str(row["uid"]), "size": size, "position": position}
        if needs_siblings or (self._settings.ours_estimates and split == "train"):
            raise InputError(problem)
        return {}


def _output(item: Any) -> VerlOutput:
    row, tokens = item.non_tensor_batch, item.batch["responses"]
    # With several outputs in a session, the attention mask does not line up with the responses.
    length = int(row.get("response_len", item.batch["attention_mask"][-len(tokens) :].sum()))
    prompt = item.batch["prompts"][: int(row["prompt_len"])].tolist() if "prompt_len" in row else []
    mask = (row.get("tool_extra_fields") or {}).get("response_mask")
    return VerlOutput(prompt, tokens[:length].tolist(), None if mask is None else list(mask))
