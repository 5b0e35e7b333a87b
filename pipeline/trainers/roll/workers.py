"""ROLL. The worker reads REWARDLINE_CONFIG and the other variables, which go in its `system_envs`.

user_defined_rollout_loop_cls: rewardline.trainers.roll.RolloutLoop
rewards:
  math:
    worker_cls: rewardline.trainers.roll.RewardWorker
"""

import asyncio
from collections import defaultdict
from functools import cached_property
from typing import Any

import torch
from roll.distributed.executor.worker import Worker
from roll.distributed.scheduler.decorator import Dispatch, register
from roll.distributed.scheduler.generate_scheduler import expand_requests
from roll.distributed.scheduler.protocol import DataProto
from roll.distributed.scheduler.user_defined_rollout_loop import UserDefinedRolloutLoop, query_filter
from roll.models.model_providers import default_tokenizer_provider
from roll.utils.import_utils import safe_import_class

from rewardline._pipeline.trainers.roll.scoring import RollRow, RollScoring


class RewardWorker(Worker):  # type: ignore[misc]
    """An async worker, so one of them serves 1,000 calls at a time."""

    pipeline_config = worker_config = None

    @cached_property
    def tokenizer(self) -> Any:
        return default_tokenizer_provider(model_args=self.worker_config.model_args)  # type: ignore[attr-defined]

    @cached_property
    def _scoring(self) -> RollScoring:
        path = getattr(self.pipeline_config, "user_defined_rollout_loop_cls", None)
        looped = bool(path) and issubclass(safe_import_class(path) or object, RolloutLoop)
        return RollScoring(self.pipeline_config, self.worker_config, looped)

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)  # type: ignore[untyped-decorator]
    def initialize(self, pipeline_config: Any) -> None:
        """Refuses a rubric that the pipeline cannot honour, before anything is generated."""
        self.pipeline_config = pipeline_config
        _ = self._scoring, self.tokenizer

    @register(dispatch_mode=Dispatch.DP_MP_COMPUTE, clear_cache=False)  # type: ignore[untyped-decorator]
    async def compute_rewards(self, data: DataProto) -> DataProto:
        responses = data.batch["responses"]
        lengths = data.batch.get("response_mask", responses != self.tokenizer.pad_token_id).sum(-1)
        tokens = zip(data.batch["prompts"].tolist(), responses.tolist(), lengths.tolist(), strict=True)
        rows = [
            RollRow(*each, columns={name: column[at] for name, column in data.non_tensor_batch.items()})
            for at, each in enumerate(tokens)
        ]
        reply = await self._scoring.score(self.tokenizer, rows, data.meta_info)
        tensors = {
            "token_level_rewards": torch.zeros_like(responses, dtype=torch.float16),
            "response_level_rewards": torch.tensor(reply.values, dtype=torch.float32),
            "scores": torch.tensor(reply.scores, dtype=torch.float32),
        }
        return DataProto.from_dict(tensors=tensors, meta_info={"metrics": reply.metrics})


class RolloutLoop(UserDefinedRolloutLoop):  # type: ignore[misc]
    """Sends a prompt's rollouts to its reward worker in one call, and drops a group that has no rewards."""

    def __init__(self) -> None:
        super().__init__()
        # A dropped group's metrics go with the next one that is kept, or its failures would never show.
        self._unreported: dict[str, list[float]] = defaultdict(list)

    async def process_new_prompt(self, context: Any) -> list[DataProto] | None:
        size = context.meta_info["generation_config"]["num_return_sequences"]
        request, domain = context.get_request_data(meta_info=context.meta_info)
        requests = expand_requests(request, size, context.is_num_return_sequences_expand)
        async with context.do_generate_and_reward(max_concurrency=size):
            parts = await asyncio.gather(
                *(self._generate_and_reward(_Unscored(context), each, domain) for each in requests)
            )
            if any(part is None for part in parts):
                return None
            responses = [response for part in parts for response in part]
            group = DataProto.concat(responses)
            group.meta_info = group.meta_info | {"is_val": context.is_val}
            rewards = await context.compute_rewards(req=group, domain=domain)

        metrics = rewards.meta_info.pop("metrics", {})
        for name in [name for name in metrics if name.startswith("rewardline/")]:
            self._unreported[name].append(metrics.pop(name))
        for at, response in enumerate(responses):
            response.non_tensor_batch["rollout_id"] = group.non_tensor_batch["rollout_id"][at : at + 1]
            response.union(rewards[[at]])
        if not context.is_val and (
            rewards.batch["response_level_rewards"].isnan().any()
            or not query_filter(responses, context.pipeline_config)
        ):
            return None
        metrics, self._unreported = metrics | self._unreported, defaultdict(list)
        for response in responses:
            response.meta_info["metrics"] |= metrics
        return responses


class _Unscored:
    """A RolloutContext under which ROLL's own loop generates, and leaves the scoring to us."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    async def compute_rewards(self, req: DataProto, domain: str) -> DataProto:
        return DataProto()
