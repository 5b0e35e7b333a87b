"""Causal attention for packed segments, whose queries are the last tokens of their contexts.

An attention is built once for a pass and called in every layer. Its tensors are (rows, heads, head size),
and the keys and values may have fewer heads than the queries.
"""

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

import torch
from torch.nn.functional import scaled_dot_product_attention

QUERY_BLOCK = 512  # bounds the mask, and skips most of the keys that it would hide
GATHERED_KEYS = 131_072  # in one call of the kernel: 512 MiB of keys and values for Qwen3-8B


class SdpaAttention:
    """One segment at a time, on any device and in any dtype."""

    name = "SDPA attention"

    def __init__(self, lengths: list[int], contexts: list[torch.Tensor], device: torch.device) -> None:
        self._lengths = lengths
        sizes = [len(context) for context in contexts]
        self._contexts = torch.cat(contexts).to(device, non_blocking=True).split(sizes)
        height, width = min(max(lengths), QUERY_BLOCK), max(sizes)
        # Every block's mask is a bottom-right corner of this one.
        self._visible = torch.ones(height, width, dtype=torch.bool, device=device).tril_(width - height)

    def __call__(
        self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scale: float
    ) -> torch.Tensor:
        outputs = []
        for segment, context in zip(queries.split(self._lengths), self._contexts, strict=True):
            own_keys, own_values = keys.index_select(0, context), values.index_select(0, context)
            seen = len(context) - len(segment)
            for block in segment.split(QUERY_BLOCK):
                seen += len(block)
                output = scaled_dot_product_attention(
                    block.transpose(0, 1)[None],
                    own_keys[:seen].transpose(0, 1)[None],
                    own_values[:seen].transpose(0, 1)[None],
                    attn_mask=self._visible[-len(block) :, -seen:],
                    scale=scale,
                    enable_gqa=True,
                )
                outputs.append(output[0].transpose(0, 1))
        return torch.cat(outputs).contiguous()


class _KernelCall(NamedTuple):
    query_rows: slice
    key_rows: torch.Tensor
    query_offsets: torch.Tensor
    key_offsets: torch.Tensor
    most_queries: int
    most_keys: int


class FlashAttention:
    """Many segments in each call of torch's variable-length kernel, which needs CUDA and 16-bit floats."""

    name = "flash attention"

    def __init__(self, lengths: list[int], contexts: list[torch.Tensor], device: torch.device) -> None:
        sizes = [len(context) for context in contexts]
        starts = [0, *accumulate(lengths)]
        self._calls = [
            _KernelCall(
                slice(starts[run.start], starts[run.stop]),
                torch.cat(contexts[run]).to(device, non_blocking=True),
                _offsets(lengths[run], device),
                _offsets(sizes[run], device),
                # Only an upper bound. Given 1, torch regroups the heads and takes a path meant for decoding.
                max(2, *lengths[run]),
                max(2, *sizes[run]),
            )
            for run in _runs_within(sizes, GATHERED_KEYS)
        ]

    def __call__(
        self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scale: float
    ) -> torch.Tensor:
        # torch.nn.attention.varlen wraps this operator, but the wrapper's arguments differ between releases.
        outputs: list[torch.Tensor] = [
            torch.ops.aten._flash_attention_forward(
                queries[call.query_rows],
                keys.index_select(0, call.key_rows),
                values.index_select(0, call.key_rows),
                call.query_offsets,
                call.key_offsets,
                call.most_queries,
                call.most_keys,
                dropout_p=0.0,
                is_causal=True,  # aligned bottom right in this kernel, unlike SDPA
                return_debug_mask=False,
                scale=scale,
            )[0]
            for call in self._calls
        ]
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)


Attention = SdpaAttention | FlashAttention


def attentions_for(device: torch.device, dtype: torch.dtype) -> list[type[Attention]]:
    """Fastest first."""
    if device.type == "cuda" and dtype in (torch.bfloat16, torch.float16):
        return [FlashAttention, SdpaAttention]
    return [SdpaAttention]


def _offsets(lengths: list[int], device: torch.device) -> torch.Tensor:
    return torch.tensor([0, *accumulate(lengths)], dtype=torch.int32).to(device, non_blocking=True)


def _runs_within(sizes: list[int], budget: int) -> Iterator[slice]:
    start = total = 0
    for index, size in enumerate(sizes):
        if total and total + size > budget:
            yield slice(start, index)
            start, total = index, 0
        total += size
    yield slice(start, len(sizes))
