"""Score with the model's own forward pass, in padded batches of similar lengths. Fits any classifier."""

from collections.abc import Iterator, Sequence
from inspect import signature
from typing import Any

import torch

from rewardline._gpu_workers.inputs.encoding import Encoded
from rewardline._gpu_workers.torch_engine.classifier import runs_own_code


class SortedBatches:
    def __init__(self, model: Any, device: torch.device, reason: str) -> None:
        self._model, self._device = model, device
        self._config = model.config.get_text_config()
        self._usual_pad_id: int = getattr(self._config, "pad_token_id", None) or 0
        self._vocabulary_size: int = model.get_input_embeddings().num_embeddings
        self._reads_token_types = "token_type_ids" in signature(model.forward).parameters
        self.description = f"length-sorted batches ({reason})"

    def score(self, inputs: Sequence[Encoded], batch_tokens: int) -> list[list[float]]:
        # Nothing says how custom code treats padding.
        budget = 0 if runs_own_code(self._model) or _batching_changes_scores(self._config) else batch_tokens
        logits: dict[int, list[float]] = {}
        for batch in _batches([len(encoded.ids) for encoded in inputs], budget):
            logits.update(zip(batch, self._forward([inputs[index] for index in batch]), strict=True))
        return [logits[index] for index in range(len(inputs))]

    def _forward(self, batch: list[Encoded]) -> list[list[float]]:
        pad_id = self._pad_id_for(batch)
        tensors = {
            "input_ids": self._right_padded([encoded.ids for encoded in batch], pad_id),
            "attention_mask": self._right_padded([[1] * len(encoded.ids) for encoded in batch], 0),
        }
        if self._reads_token_types and any(encoded.token_types for encoded in batch):
            types = [encoded.token_types or [0] * len(encoded.ids) for encoded in batch]
            tensors["token_type_ids"] = self._right_padded(types, 0)
        self._config.pad_token_id = pad_id
        logits: list[list[float]] = self._model(**tensors).logits.tolist()
        return logits

    def _pad_id_for(self, batch: list[Encoded]) -> int:
        """A causal classifier pools the last token that is not the pad id, so that id matters."""
        if any(encoded.closing_pads for encoded in batch):
            return self._usual_pad_id
        endings = {encoded.ids[-1] for encoded in batch}
        if 0 <= self._usual_pad_id < self._vocabulary_size and self._usual_pad_id not in endings:
            return self._usual_pad_id
        return min(set(range(len(endings) + 1)) - endings)

    def _right_padded(self, rows: list[list[int]], filler: int) -> torch.Tensor:
        # Padding on the right leaves every real token at the position it has when scored alone.
        width = max(map(len, rows))
        return torch.tensor([row + [filler] * (width - len(row)) for row in rows], device=self._device)


def _batches(lengths: list[int], budget: int) -> Iterator[list[int]]:
    """Group indices so that rows times width fits the budget. Longest first, so memory peaks early."""
    order = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    start = 0
    while start < len(order):
        rows = max(1, budget // lengths[order[start]])
        yield order[start : start + rows]
        start += rows


def _batching_changes_scores(config: Any) -> bool:
    rope = getattr(config, "rope_parameters", None) or {}
    return bool(
        config.is_encoder_decoder  # BART and T5 need the same number of EOS tokens in every row
        or getattr(config, "summary_type", None) == "last"  # XLNet pools the last column, even if padded
        or rope.get("rope_type") == "longrope"  # Phi picks its frequencies by the width of the batch
    )
