"""Scoring a whole batch once it is generated, from verl's driver.

verl's own path for this passes on only tokens and the prompt, with no reference, group or step.
"""

from collections import defaultdict
from collections.abc import Collection
from contextlib import ExitStack
from typing import Any

import torch
import transfer_queue as tq
from tensordict import NonTensorData
from verl.utils.tensordict_utils import get_tensordict

from rewardline._pipeline.rollouts.results import RolloutResult
from rewardline._pipeline.trainers import Masked, TrainerAdapter, rollouts_of
from rewardline._pipeline.trainers.compatibility import why_masked
from rewardline._pipeline.trainers.group_fields import joined
from rewardline._pipeline.trainers.verl.results import handed_reward, scores_of
from rewardline._pipeline.trainers.verl.rows import VerlOutput, read_rollout, split_of
from rewardline._pipeline.trainers.verl.settings import colocated_models
from rewardline._pipeline.trainers.verl.turns import POSITION_FIELD, OutputPlace, place_of

_TOKENS = ("prompts", "responses", "response_mask")

Episode = list[dict[str, Any]]
"""The outputs of one rollout, in order."""


def score_batch(
    adapter: TrainerAdapter, tokenizer: Any, batch: Any, columns: Collection[str]
) -> tuple[Any, list[RolloutResult]]:
    """The batch without its masked rollouts, and all the results. `columns` are the dataset's."""
    groups = _read(batch, columns)
    sent = [_group(adapter, tokenizer, sessions) for sessions in groups]
    submitted = adapter.client.submit(sent)
    with ExitStack() as loans:
        for model in colocated_models(adapter):
            loans.enter_context(adapter.client.lend_gpu(model))
        results = [rollouts_of(group) for group in submitted.wait()]

    rewards, extras = {}, {}
    for sessions, group, rollouts in zip(groups, sent, results, strict=True):
        rubric = adapter.rubrics[group["rubric"]]
        for position, (session, one) in enumerate(zip(sessions, rollouts, strict=True)):
            if one.reward is None:
                continue
            for output in session:
                rewards[output["key"]] = torch.zeros(len(output["responses"]))
                rewards[output["key"]][-1] = handed_reward(one.reward, position, rubric)
                extras[output["key"]] = {
                    **output["extra_fields"],
                    "reward_extra_info": scores_of(one, rubric),
                    POSITION_FIELD: position,
                }
    if not rewards:
        raise Masked(f"every rollout of the batch is masked, the first with {why_masked(results[0][0])}")
    rm_scores = torch.nested.as_nested_tensor(list(rewards.values()), layout=torch.jagged)
    fields = get_tensordict({"rm_scores": rm_scores, "extra_fields": list(extras.values())})
    tq.kv_batch_put(keys=list(rewards), partition_id=batch.partition_id, fields=fields)
    if masked := [key for key in batch.keys if key not in rewards]:
        tq.kv_clear(keys=masked, partition_id=batch.partition_id)
    return batch.select_keys(list(rewards)), [one for rollouts in results for one in rollouts]


def output_places(batch: Any) -> list[OutputPlace]:
    names = ["response_mask", "extra_fields"]
    data = tq.kv_batch_get(keys=batch.keys, partition_id=batch.partition_id, select_fields=names)
    return list(map(place_of, batch.keys, data["response_mask"], map(_unwrapped, data["extra_fields"])))


def _read(batch: Any, columns: Collection[str]) -> list[list[Episode]]:
    names = [*columns, *_TOKENS, "num_turns", "extra_fields"]
    data = tq.kv_batch_get(keys=batch.keys, partition_id=batch.partition_id, select_fields=names)
    values = {name: [_unwrapped(each) for each in data[name]] for name in names}
    places = [key.rsplit("_", 2) for key in batch.keys]
    groups: dict[str, dict[int, Episode]] = defaultdict(lambda: defaultdict(list))
    for uid, session, _, row in sorted((u, int(s), int(n), row) for row, (u, s, n) in enumerate(places)):
        groups[uid][session].append({name: values[name][row] for name in names} | {"key": batch.keys[row]})
    return [list(sessions.values()) for sessions in groups.values()]


def _unwrapped(value: Any) -> Any:
    return value.data if isinstance(value, NonTensorData) else value


def _group(adapter: TrainerAdapter, tokenizer: Any, sessions: list[Episode]) -> dict[str, Any]:
    rollouts = []
    for outputs in sessions:
        row = {name: value for name, value in outputs[-1].items() if name not in ("key", *_TOKENS)}
        row.update(__num_turns__=row.pop("num_turns"), tool_extra_fields=row.pop("extra_fields"))
        tokens = [VerlOutput(*(each[name].tolist() for name in _TOKENS)) for each in outputs]
        rollouts.append(read_rollout(adapter, tokenizer, row, tokens))
    shared = rollouts[0].shared
    place = {"id": str(row["uid"]), "step": int(row["global_steps"]), "split": split_of(row)}
    return shared | place | joined(adapter.rubrics[shared["rubric"]], [each.own for each in rollouts])
