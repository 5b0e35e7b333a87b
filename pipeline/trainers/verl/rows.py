"""One of verl's rollouts, as the fields of ours."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.common.json_values import content_hash, to_jsonable
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.dataset_rows import column
from rewardline._pipeline.rollouts.image_places import is_image
from rewardline._pipeline.rollouts.types import Content
from rewardline._pipeline.trainers import TrainerAdapter, media
from rewardline._pipeline.trainers.transcripts import (
    OWN_MESSAGES,
    TokenRow,
    given_scores,
    reads_turns,
    transcript_of,
)

# Columns that our trainer modes add. verl itself tells a reward neither fact.
SPLIT_COLUMN, SIZE_COLUMN = "rewardline_split", "rewardline_size"
VALIDATION_SPLIT = "test"
_PROMPT_AND_ANSWER = 2  # the `num_turns` of a rollout without tools
_HELD_OUT = ("test", "val", "valid", "validation", "dev", "eval")
_BOOKKEEPING = {
    *("uid", "session_id", "global_steps", "prompt", "raw_prompt", "prompt_len", "response_len", "index"),
    *("agent_name", "priority", "dummy_tensor", "tools_kwargs", "interaction_kwargs", "multi_modal_inputs"),
    *("__num_turns__", "__rollout_n__", "tool_extra_fields", "reward_scores", SPLIT_COLUMN, SIZE_COLUMN),
}


@dataclass(frozen=True)
class VerlOutput:
    """One of a session's outputs, without padding. verl shows a reward actor no mask."""

    prompt: list[int]
    response: list[int]
    mask: list[int] | None


@dataclass(frozen=True)
class VerlRollout:
    """Keywords of `score`. `shared` has those that are the same throughout its group."""

    own: dict[str, Any]
    shared: dict[str, Any]


def read_rollout(
    adapter: TrainerAdapter, tokenizer: Any, row: Mapping[str, Any], outputs: Sequence[VerlOutput]
) -> VerlRollout:
    """`row` is that of the last output, which is all that a rubric without turns scores."""
    shared = adapter.fields(row, "reward_model.ground_truth", skip=_BOOKKEEPING)
    rubric = adapter.rubrics[shared["rubric"]]
    prompt = prompt_of(rubric, row["raw_prompt"])
    if rubric.own_prompts and shared["prompt_id"] is None:  # verl shows us only the dataset's prompt
        shared["prompt_id"] = content_hash(to_jsonable(prompt))
    fields = {**(row.get("tool_extra_fields") or {}), "num_turns": row.get("__num_turns__")}
    if (messages := fields.pop(OWN_MESSAGES, None)) is not None:
        completion = media.carried(rubric, list(messages))
    elif reads_turns(rubric):
        completion = transcript_of(tokenizer, [_token_row(each, fields["num_turns"]) for each in outputs])
    else:
        completion = tokenizer.decode(outputs[-1].response, skip_special_tokens=True)
    extra = {}
    for key, value in fields.items():
        with suppress(ValueError):  # an agent loop may keep any object there
            extra[key] = to_jsonable(value)
    scored = outputs if reads_turns(rubric) else outputs[-1:]
    own = {"prompt": prompt, "completion": completion, "length": sum(len(each.response) for each in scored)}
    return VerlRollout(own | {"extra": extra, "scores": given_scores(rubric, fields)}, shared)


def _token_row(output: VerlOutput, chat_turns: int | None) -> TokenRow:
    if output.mask is None and chat_turns != _PROMPT_AND_ANSWER:
        raise InputError(
            "the rubric scores turns, and verl shows a reward actor no mask to find them by; use "
            "trainer.v1.trainer_mode=rewardline_sync without algorithm.filter_groups, or have the agent loop "
            "copy `response_mask` into its `extra_fields`"
        )
    mask = [1] * len(output.response) if output.mask is None else output.mask
    if len(mask) != len(output.response):
        raise InputError(f"response_mask: has {len(mask)} entries for {len(output.response)} tokens")
    return TokenRow(output.prompt + output.response, mask)


def prompt_of(rubric: Rubric, prompt: Any) -> Content:
    if isinstance(prompt, str):
        return str(prompt)
    messages = [dict(message) for message in prompt]
    for message in messages:
        if not isinstance(message.get("content"), str | None):
            message["content"] = [_part(rubric, part) for part in message["content"]]
    carried: Content = media.carried(rubric, messages)
    return carried


def _part(rubric: Rubric, part: Any) -> Any:
    if isinstance(part, str) or part.get("type") == "text" or (rubric.sends_images and is_image(part)):
        return part
    return {"type": part.get("type")}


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
