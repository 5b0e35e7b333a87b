"""An episode of any AReaL workflow, as a rollout and as a row for each turn."""

from collections.abc import Mapping, Sequence
from typing import Any

from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.text import as_messages
from rewardline._pipeline.trainers import media, tokens
from rewardline._pipeline.trainers.transcripts import TokenRow, transcript_of
from rewardline._pipeline.trainers.turn_masks import by_row

Row = dict[str, Any]
"""A trajectory with a batch of one, and no padding."""


def rows_of(episode: Mapping[str, Any]) -> list[Row]:
    """From a trajectory's tensors, or from the interactions that AReaL's OpenAI client exports."""
    if "input_ids" not in episode:
        return [row for each in episode.values() for row in rows_of(each.to_tensor_dict())]
    rows = [
        {key: value[at : at + 1] for key, value in episode.items()} for at in range(len(episode["input_ids"]))
    ]
    return [_cut(row, int(row["attention_mask"].sum())) for row in rows]


def rollout_of(
    rubric: Rubric, tokenizer: Any, data: Mapping[str, Any], rows: Sequence[Row]
) -> dict[str, Any]:
    own = [TokenRow(row["input_ids"][0].tolist(), row["loss_mask"][0].tolist()) for row in rows]
    completion = transcript_of(tokenizer, own)
    rendered = tokenizer.decode(own[0].prompt, skip_special_tokens=False)
    prompt = rendered if rubric.own_prompts else tokens.prompt_of(data, rendered)
    extra = {"rewards": [float(row["rewards"]) for row in rows if "rewards" in row]}
    if rubric.advantage.turns and rubric.advantage.turns.compare == "state":
        extra["states"] = _last_shown(completion)
    return {
        "prompt": media.beside(rubric, prompt, media.images_of(data)),
        "completion": completion,
        "length": sum(sum(row.mask) for row in own),
        "extra": extra,
    }


def _last_shown(completion: Any) -> list[Any]:
    """Before each turn. The first has 0, which no text equals, since it follows the group's prompt."""
    states: list[Any] = []
    shown: Any = 0
    for message in as_messages(completion, "assistant"):
        if message["role"] == "assistant":
            states.append(shown)
        shown = "" if message["role"] == "assistant" else message["content"]
    return states


def turn_rows(rows: Sequence[Row], advantage: float, turns: list[float] | None, masked: bool) -> list[Row]:
    """AReaL puts a row's reward on its last token, so each row ends with the turn that it trains."""
    masks = [row["loss_mask"][0].tolist() for row in rows]
    spans = [TokenRow(mask, mask).spans for mask in masks]
    values = [[advantage] * len(each) for each in spans] if turns is None else by_row(turns, masks)
    found = []
    for row, own_spans, own_values in zip(rows, spans, values, strict=True):
        if len(own_spans) > 1 and "multi_modal_input" in row:
            raise InputError("a row with images cannot be cut into its turns; return a row for each turn")
        for (start, end), value in zip(own_spans, own_values, strict=True):
            turn = _cut(row, end)
            turn["loss_mask"] = turn["loss_mask"].clone()
            turn["loss_mask"][:, : end if masked else start] = 0
            turn["rewards"] = turn["input_ids"].new_zeros(1).float() + value
            found.append(turn)
    return found


def _cut(row: Row, end: int) -> Row:
    shape = row["input_ids"].shape
    return {
        key: value[:, :end] if getattr(value, "shape", ())[:2] == shape else value
        for key, value in row.items()
    }
