"""slime's Samples as rollouts and groups."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.common.json_values import to_jsonable
from rewardline._pipeline.rollouts.special_tokens import without_end_token
from rewardline._pipeline.trainers import TrainerAdapter, media
from rewardline._pipeline.trainers.group_fields import OF_ONE_ROLLOUT, joined
from rewardline._pipeline.trainers.slime import turns
from rewardline._pipeline.trainers.transcripts import OWN_MESSAGES, given_scores, reads_turns, transcript_of

# Keys of `metadata` in which slime itself lets siblings differ.
_OF_ONE_SAMPLE = ("start_rollout_id", "raw_reward", "round_number")


Segments = list[Any]
"""The samples of one rollout, in order. Most rollouts have one."""


def by_rollout(samples: Sequence[Any]) -> list[Segments]:
    """As slime's loss has it: samples that share a `rollout_id` are one rollout, and any other is its own."""
    rollouts = defaultdict(list)
    for place, sample in enumerate(samples):
        shared = getattr(sample, "rollout_id", None)
        rollouts[(sample.group_index, shared) if shared is not None else place].append(sample)
    return list(rollouts.values())


def split_of(sample: Any) -> str:
    """Only the data source of training numbers its groups."""
    return "validation" if sample.group_index is None else "train"


def rollout_fields(adapter: TrainerAdapter, segments: Segments, checkpoint: str) -> dict[str, Any]:
    """Keywords of `score`. Without turns, a split rollout is scored by its last segment, the outcome."""
    *earlier, sample = segments
    lengths: list[Any] = [getattr(each, "response_length", None) for each in segments]
    row = dict(sample.metadata) if isinstance(sample.metadata, Mapping) else {}
    extra = {key: row.pop(key) for key in _OF_ONE_SAMPLE if key in row}
    if isinstance(row.get("extra"), Mapping):
        extra |= row.pop("extra")
    if earlier:
        extra["earlier_segments"] = [without_end_token(each.response, None) for each in earlier]
    if sample.label is not None:
        row["label"] = sample.label
    fields = adapter.fields(row, "label")
    rubric, prompted = adapter.rubrics[fields["rubric"]], sample
    if (messages := extra.pop(OWN_MESSAGES, None)) is not None:
        completion = media.carried(rubric, messages)
    elif reads_turns(rubric):
        completion = transcript_of(turns.tokenizer_at(checkpoint), list(map(turns.token_row, segments)))
        prompted = segments[0]
    else:
        completion = without_end_token(sample.response, None)
    images = media.images_of(getattr(prompted, "multimodal_inputs", None) or {})
    return fields | {
        "prompt": media.beside(rubric, prompted.prompt, images),
        "completion": completion,
        "length": None if None in lengths else sum(lengths),
        "extra": extra,
        "scores": given_scores(rubric, extra),
    }


def group_fields(adapter: TrainerAdapter, rollouts: Sequence[Segments], checkpoint: str) -> dict[str, Any]:
    each = [rollout_fields(adapter, segments, checkpoint) for segments in rollouts]
    own = [{key: one.pop(key) for key in OF_ONE_ROLLOUT} for one in each]
    index = rollouts[0][0].group_index
    if key := next((key for one in each for key in one if not _same(one[key], each[0][key])), None):
        hint = '; what belongs to one sample goes in `metadata["extra"]`' if key == "metadata" else ""
        raise InputError(f"{key}: differs among the samples of group {index}{hint}")
    own = [one | {"prompt": to_jsonable(one["prompt"])} for one in own]
    return each[0] | joined(adapter.rubrics[each[0]["rubric"]], own) | {"id": index}


def _same(one: Any, other: Any) -> bool:
    return bool(to_jsonable(one) == to_jsonable(other))  # a label from Parquet may be an array


def by_group(samples: Sequence[Any]) -> dict[int | None, list[Segments]]:
    groups = defaultdict(list)
    for segments in by_rollout(samples):
        groups[segments[0].group_index].append(segments)
    return groups
