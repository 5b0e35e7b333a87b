"""The arguments of TRL's call, as rows and then as groups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from rewardline._pipeline.common.errors import ConfigError, InputError
from rewardline._pipeline.common.json_values import to_jsonable
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.image_places import IMAGE_COLUMNS, holds_image_object
from rewardline._pipeline.trainers import media
from rewardline._pipeline.trainers.adapter import TrainerAdapter
from rewardline._pipeline.trainers.group_fields import joined
from rewardline._pipeline.trainers.transcripts import OWN_MESSAGES, given_scores, reads_turns
from rewardline._pipeline.trainers.trl.settings import trainer_of
from rewardline._pipeline.trainers.trl.turns import stated_messages

USUAL_REFERENCES = ("answer", "solution", "ground_truth", "reward_model.ground_truth", "label")
_NOT_COLUMNS = {"completion_ids", "environments", "prompt", OWN_MESSAGES, *IMAGE_COLUMNS}


@dataclass(frozen=True)
class TrlRow:
    shared: dict[str, Any]
    """What siblings must agree on: `rubric`, `reference`, `prompt_id` and, unless `own_prompts`, `prompt`."""
    prompt: Any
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
    rows, trainer = [], trainer_of(given)
    stated = stated_messages(trainer, given) if any(map(reads_turns, adapter.rubrics.values())) else None
    for at, (prompt, completion) in enumerate(zip(prompts, completions, strict=True)):
        own = {name: values[at] for name, values in columns.items()}
        fields = adapter.fields(own, *USUAL_REFERENCES)
        metadata, rubric = fields.pop("metadata"), adapter.rubrics[fields["rubric"]]
        if reads_turns(rubric) and stated is not None:
            completion = stated[at]
        elif reads_turns(rubric) and getattr(trainer, "rollout_func", None) is not None:
            raise ConfigError(
                f"the rubric '{fields['rubric']}' scores turns, and TRL makes one message of all that a "
                f"`rollout_func` returns; add TurnAdvantages to the trainer, or return `{OWN_MESSAGES}`"
            )
        images = media.images_of({name: given[name][at] for name in IMAGE_COLUMNS if name in given})
        prompt = _plain("prompt", _with_images(rubric, prompt, images))
        shared = {key: _plain(key, value) for key, value in fields.items()}
        if not rubric.own_prompts:
            shared["prompt"] = prompt
        length = None if tokens is None else len(tokens[at])
        completion = _plain("completion", media.carried(rubric, completion))
        rows.append(TrlRow(shared, prompt, metadata, completion, length, given_scores(rubric, own)))
    return rows


def form_groups(adapter: TrainerAdapter, rows: Sequence[TrlRow], size: int | None) -> list[list[TrlRow]]:
    """TRL compares each `size` rows in turn. With no trainer to say, neighbours that agree are a group."""
    if size is None:
        return [list(run) for _, run in groupby(rows, lambda row: (row.shared, row.prompt, row.columns))]
    groups = []
    for start in range(0, len(rows), size):
        # An environment may set each rollout its own problem, and each is scored against its own.
        parts = [list(run) for _, run in groupby(rows[start : start + size], lambda row: row.shared)]
        rubrics = [part[0].shared["rubric"] for part in parts]
        if len(parts) > 1 and (needy := next(filter(adapter.waits_for_group, rubrics), None)):
            key = next(
                key for key, value in parts[0][0].shared.items() if parts[1][0].shared.get(key) != value
            )
            hint = "; if that is meant, give it `own_prompts: true`" if key == "prompt" else ""
            raise InputError(
                f"the rubric '{needy}' compares a group's rollouts, and their `{key}` differs{hint}"
            )
        groups += parts
    return groups


def group_fields(adapter: TrainerAdapter, rows: Sequence[TrlRow], own_columns: bool) -> dict[str, Any]:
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
        **joined(adapter.rubrics[first.shared["rubric"]], [vars(row) for row in rows]),
        "extras": [row.columns for row in rows] if own_columns or differ else None,
    }


def _plain(name: str, value: Any) -> Any:
    try:
        return to_jsonable(value)
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None


def _with_images(rubric: Rubric, prompt: Any, images: Any) -> Any:
    """TRL puts the dataset's images into the messages, except where it hands on the dataset's prompt."""
    if rubric.sends_images and images is not None and not holds_image_object(prompt):
        return media.beside(rubric, prompt, images)
    return media.carried(rubric, prompt)
