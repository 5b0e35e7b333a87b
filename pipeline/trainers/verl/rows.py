"""One of verl's rollouts, as the fields of ours."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rewardline._pipeline.common.json_values import to_jsonable
from rewardline._pipeline.rollouts.dataset_rows import column
from rewardline._pipeline.rollouts.types import Content
from rewardline._pipeline.trainers import TrainerAdapter

# Columns that our trainer modes add. verl itself tells a reward neither fact.
SPLIT_COLUMN, SIZE_COLUMN = "rewardline_split", "rewardline_size"
VALIDATION_SPLIT = "test"
_HELD_OUT = ("test", "val", "valid", "validation", "dev", "eval")
_BOOKKEEPING = {
    *("uid", "session_id", "global_steps", "prompt", "raw_prompt", "prompt_len", "response_len", "index"),
    *("agent_name", "priority", "dummy_tensor", "tools_kwargs", "interaction_kwargs", "multi_modal_inputs"),
    *("__num_turns__", "__rollout_n__", "tool_extra_fields", "reward_scores", SPLIT_COLUMN, SIZE_COLUMN),
}


@dataclass(frozen=True)
class VerlRollout:
    """`shared` has the fields that are the same throughout its group."""

    completion: str
    length: int
    extra: dict[str, Any]
    shared: dict[str, Any]


def read_rollout(
    adapter: TrainerAdapter, row: Mapping[str, Any], completion: str, length: int
) -> VerlRollout:
    shared = adapter.fields(row, "reward_model.ground_truth", skip=_BOOKKEEPING)
    shared["prompt"] = prompt_of(row["raw_prompt"])
    own = {**(row.get("tool_extra_fields") or {}), "num_turns": row.get("__num_turns__")}
    extra = {}
    for key, value in own.items():
        with suppress(ValueError):  # an agent loop may keep any object there
            extra[key] = to_jsonable(value)
    return VerlRollout(completion, length, extra, shared)


def prompt_of(prompt: Any) -> Content:
    """Of a picture or a sound, only the type is kept."""
    if isinstance(prompt, str):
        return str(prompt)
    messages = [dict(message) for message in prompt]
    for message in messages:
        if not isinstance(message.get("content"), str | None):
            message["content"] = [_part(part) for part in message["content"]]
    return messages


def _part(part: Any) -> Any:
    return part if isinstance(part, str) or part.get("type") == "text" else {"type": part.get("type")}


def split_of(row: Mapping[str, Any]) -> str:
    """Without our column, the dataset's word for it. A name such as `train_sft` is still `train`."""
    if SPLIT_COLUMN in row:
        return str(row[SPLIT_COLUMN])
    stated = column(row, "split") or column(row, "extra_info.split")
    return str(stated) if stated in _HELD_OUT else "train"


def stated_size(row: Mapping[str, Any]) -> int | None:
    """verl removes `__rollout_n__` before it calls a reward, so only a copy of it usually arrives."""
    sizes = (column(row, name) for name in (SIZE_COLUMN, "__rollout_n__", "extra_info.rollout_n"))
    return next((int(size) for size in sizes if size is not None), None)
