"""What only a subclass of TRL's trainer can do: see the tool mask, and give each token its own advantage."""

from collections.abc import Sequence
from typing import Any

from rewardline._pipeline.trainers.transcripts import OWN_MESSAGES, TokenRow, transcript_of
from rewardline._pipeline.trainers.turn_masks import token_advantages


class TurnAdvantages:
    """Trains each turn's tokens on that turn's advantage: `class Trainer(TurnAdvantages, GRPOTrainer)`."""

    processing_class: Any
    rollout_func: Any

    _rewardline_masks: Sequence[list[int]] | None = None
    _rewardline_advantages: Sequence[list[float] | float] | None = None
    """Left by our reward function, for this process's rows: by turn, or one for the whole rollout."""

    def _generate(self, *arguments: Any, **keywords: Any) -> Any:
        generated = super()._generate(*arguments, **keywords)  # type: ignore[misc]
        self._rewardline_masks = generated[2]
        return generated

    def _rewardline_messages(self, completion_ids: Sequence[list[int]]) -> list[Any]:
        """TRL decodes all that a `rollout_func` returns as one message, and hides its `env_mask`."""
        tokenizer = getattr(self.processing_class, "tokenizer", self.processing_class)
        masks = self._rewardline_masks or [[1] * len(ids) for ids in completion_ids]
        rows = map(TokenRow, map(list, completion_ids), masks)
        return [transcript_of(tokenizer, [row]) for row in rows]

    def _generate_and_score_completions(self, inputs: Any) -> Any:
        self._rewardline_advantages = None
        output = super()._generate_and_score_completions(inputs)  # type: ignore[misc]
        if self._rewardline_advantages is not None:
            masks = output["completion_mask"] * output.get("tool_mask", 1)
            output["advantages"] = output["advantages"].new_tensor(
                [
                    token_advantages(own, mask) if isinstance(own, list) else [own * bit for bit in mask]
                    for own, mask in zip(self._rewardline_advantages, masks.tolist(), strict=True)
                ]
            )
        return output

    def _compute_loss(self, model: Any, inputs: Any) -> Any:
        if inputs["advantages"].dim() == 2:  # TRL trims each batch's padding from the tensors that it knows
            inputs = {**inputs, "advantages": inputs["advantages"][:, : inputs["completion_ids"].size(1)]}
        return super()._compute_loss(model, inputs)  # type: ignore[misc]


def stated_messages(trainer: Any, given: Any) -> Sequence[Any] | None:
    """Each rollout's messages, where TRL's own `completions` do not show the turns."""
    if OWN_MESSAGES in given:
        return list(given[OWN_MESSAGES])
    if isinstance(trainer, TurnAdvantages) and trainer.rollout_func is not None:
        return trainer._rewardline_messages(given["completion_ids"])
    return None
