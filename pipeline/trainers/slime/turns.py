"""Advantages by turn, from the RolloutManager to the training actors."""

from collections.abc import Sequence
from functools import cache
from typing import Any, Self

from rewardline._pipeline.common.errors import ConfigError
from rewardline._pipeline.trainers.slime.settings import HOOK, HOOK_FLAG, TURNS_FLAG
from rewardline._pipeline.trainers.transcripts import TokenRow
from rewardline._pipeline.trainers.turn_masks import by_row, token_advantages, turn_spans


class Advantage(float):
    """A rollout's advantage, with those of one sample's turns.

    slime sends its actors a fixed list of keys. `rewards` is pickled as it is, so the turns ride on it.
    """

    turns: list[float]

    @classmethod
    def of(cls, value: float, turns: list[float]) -> Self:
        advantage = cls(value)
        advantage.turns = turns
        return advantage


def mask_of(sample: Any) -> list[int]:
    return [1] * sample.response_length if sample.loss_mask is None else list(sample.loss_mask)


def token_row(sample: Any) -> TokenRow:
    return TokenRow(list(sample.tokens), mask_of(sample))


@cache
def tokenizer_at(checkpoint: str) -> Any:
    from slime.utils.processing_utils import load_tokenizer

    return load_tokenizer(checkpoint, trust_remote_code=True)  # as slime's own rollout loads it


def with_turns(value: float, turns: list[float] | None, segments: Sequence[Any]) -> list[Advantage]:
    """One for each segment. Under a rubric without `advantage.turns`, every turn has the rollout's."""
    masks = [mask_of(each) for each in segments]
    own = [[value] * len(turn_spans(mask)) for mask in masks] if turns is None else by_row(turns, masks)
    return [Advantage.of(value, each) for each in own]


def fill_advantages(rollout_data: dict[str, Any]) -> None:
    from slime.backends.megatron_utils.cp_utils import slice_log_prob_with_cp

    if not all(isinstance(each, Advantage) for each in rollout_data["rewards"]):
        raise ConfigError(f"{TURNS_FLAG}: needs the advantages of `{HOOK_FLAG} {HOOK}`, as it returned them")
    keys = "rewards", "loss_masks", "total_lengths", "kl"
    rollout_data["advantages"] = [
        # Under context parallelism a rank has the whole mask, and two slices of the tokens.
        kl.new_tensor(slice_log_prob_with_cp(token_advantages(advantage.turns, mask), total, len(mask)))
        for advantage, mask, total, kl in zip(*(rollout_data[key] for key in keys), strict=True)
    ]
    rollout_data["returns"] = list(rollout_data["advantages"])
