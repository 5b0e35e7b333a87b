"""Prompts' embeddings from a sentence encoder, on the CPU: a trainer's GPU has no room to spare."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from rewardline._pipeline.allocation.checks import Floats
from rewardline._pipeline.common.errors import ConfigError, first_line
from rewardline._pipeline.common.json_values import content_hash

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MOST_TOKENS = 256
TEXTS_IN_A_BATCH = 32
MOST_KEPT = 50_000

_in_use = threading.Lock()


def embed(model: str, texts: Sequence[str]) -> Floats:
    """Vectors of length 1: the mean of the model's last hidden states."""
    with _in_use:
        return _encoder(model).embed(texts)


class _Encoder:
    def __init__(self, name: str) -> None:
        try:
            import torch  # noqa: F401
            from transformers import AutoModel, AutoTokenizer
        except ImportError:
            raise ConfigError(
                "embedding prompts needs rewardline's `gpu` extra; install it, or give your own `embeddings`"
            ) from None
        try:
            self._tokenizer: Any = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            self._model = AutoModel.from_pretrained(name, trust_remote_code=False).float().eval()
        except (OSError, ValueError) as error:
            raise ConfigError(f"the embedding model '{name}' cannot be loaded: {first_line(error)}") from None
        self._kept: OrderedDict[str, Any] = OrderedDict()

    def embed(self, texts: Sequence[str]) -> Floats:
        keys = [content_hash(text) for text in texts]
        new = {key: text for key, text in zip(keys, texts, strict=True) if key not in self._kept}
        by_length = sorted(new, key=lambda key: len(new[key]))
        for start in range(0, len(by_length), TEXTS_IN_A_BATCH):
            batch = by_length[start : start + TEXTS_IN_A_BATCH]
            self._kept.update(zip(batch, self._encode([new[key] for key in batch]), strict=True))
        vectors = np.array([self._kept[key] for key in keys], dtype=np.float64)
        for key in keys:
            self._kept.move_to_end(key)
        while len(self._kept) > MOST_KEPT:
            self._kept.popitem(last=False)
        return vectors

    def _encode(self, texts: list[str]) -> Any:
        import torch

        tokens = self._tokenizer(
            texts, padding=True, truncation=True, max_length=MOST_TOKENS, return_tensors="pt"
        )
        with torch.inference_mode():
            states = self._model(**tokens).last_hidden_state
            summed = (states * tokens["attention_mask"].unsqueeze(-1)).sum(dim=1)
            return torch.nn.functional.normalize(summed, dim=1).numpy()


_encoder = lru_cache(2)(_Encoder)
