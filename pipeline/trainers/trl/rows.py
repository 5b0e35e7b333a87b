"""The arguments of TRL's call, as rows and then as groups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.common.json_values import to_jsonable
from rewardline._pipeline.trainers.adapter import TrainerAdapter

USUAL_REFERENCES = ("answer", "solution", "ground_truth", "reward_model.ground_truth", "label")
_NOT_COLUMNS = {"completion_ids", "environments", "image", "images", "prompt"}
_MEDIA = ("image", "video", "audio")


@dataclass(frozen=True)
class TrlRow:
    shared: dict[str, Any]
    """What siblings must agree on: `prompt`, `rubric`, `reference` and `prompt_id`."""
    columns: dict[str, Any]
    completion: Any
    length: int | None
    scores: dict[str, Any]


def read_rows(
    adapter: TrainerAdapter, prompts: Sequence[Any], completions: Sequence[Any], given: Mapping[str, Any]
) -> list[TrlRow]:
    """Of the other keywords, the lists are columns. The rest are TRL's own, such as `trainer_state`."""
    columns = {
        name: values
        for name, values in given.items()
        if isinstance(values, list | tuple) and name not in _NOT_COLUMNS
    }
    tokens = given.get("completion_ids")
    for name, values in {"prompts": prompts, "completion_ids": tokens, **columns}.items():
        if values is not None and len(values) != len(completions):
            raise InputError(f"{name}: has {len(values)} entries for {len(completions)} completions")
    rows = []
    for at, (prompt, completion) in enumerate(zip(prompts, completions, strict=True)):
        fields = adapter.fields({name: values[at] for name, values in columns.items()}, *USUAL_REFERENCES)
        metadata = fields.pop("metadata")
        shared = {key: _plain(key, value) for key, value in {**fields, "prompt": _no_media(prompt)}.items()}
        length = None if tokens is None else len(tokens[at])
        rubric = adapter.rubrics[fields["rubric"]]
        scores = {
            name: columns[name][at]  # as it came: NaN is a failure, and in JSON would be None
            for name in rubric.given
            if name in columns
        }
        rows.append(TrlRow(shared, metadata, _plain("completion", _no_media(completion)), length, scores))
    return rows


def form_groups(adapter: TrainerAdapter, rows: Sequence[TrlRow], size: int | None) -> list[list[TrlRow]]:
    """TRL compares each `size` rows in turn. With no trainer to say, neighbours that agree are a group."""
    if size is None:
        return [list(run) for _, run in groupby(rows, lambda row: (row.shared, row.columns))]
    groups = []
    for start in range(0, len(rows), size):
        # An environment may set each rollout its own problem, and each is scored against its own.
        parts = [list(run) for _, run in groupby(rows[start : start + size], lambda row: row.shared)]
        rubrics = [part[0].shared["rubric"] for part in parts]
        if len(parts) > 1 and (needy := next(filter(adapter.waits_for_group, rubrics), None)):
            key = next(key for key, value in parts[0][0].shared.items() if parts[1][0].shared[key] != value)
            raise InputError(f"the rubric '{needy}' compares a group's rollouts, and their `{key}` differs")
        groups += parts
    return groups


def group_fields(rows: Sequence[TrlRow], own_columns: bool) -> dict[str, Any]:
    """`own_columns`: rollouts have columns of their own, even if those happen to agree in this group."""
    first = rows[0]
    agreed = {
        name: value
        for name, value in first.columns.items()
        if all(row.columns.get(name) == value for row in rows)
    }
    differ = any(row.columns != agreed for row in rows)
    return {
        **first.shared,
        "metadata": agreed,
        "completions": [row.completion for row in rows],
        "lengths": None if first.length is None else [row.length for row in rows],
        "scores": {name: [row.scores[name] for row in rows] for name in first.scores},
        "extras": [row.columns for row in rows] if own_columns or differ else None,
    }


def _plain(name: str, value: Any) -> Any:
    try:
        return to_jsonable(value)
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None


def _no_media(content: Any) -> Any:
    """TRL puts image objects into the messages. Only their place is kept."""
    if not isinstance(content, list):
        return content
    return [
        {**turn, "content": [_placeholder(part) for part in turn["content"]]}
        if isinstance(turn, Mapping) and isinstance(turn.get("content"), list)
        else turn
        for turn in content
    ]


def _placeholder(part: Any) -> Any:
    return {"type": part["type"]} if isinstance(part, Mapping) and part.get("type") in _MEDIA else part
