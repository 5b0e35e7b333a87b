"""The parts of a Llama-style layer that treat each token alone: all of it but attention."""

import logging
from collections.abc import Callable
from typing import Any

import torch

from rewardline._gpu_workers.inputs.encoding import first_line

log = logging.getLogger("rewardline")


def before_attention(
    layer: Any, hidden: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return queries, keys and values, each (tokens, heads, head size)."""
    attention = layer.self_attn
    normed = layer.input_layernorm(hidden)
    heads = (-1, attention.head_dim)
    queries = attention.q_proj(normed).unflatten(-1, heads)
    keys = attention.k_proj(normed).unflatten(-1, heads)
    values = attention.v_proj(normed).unflatten(-1, heads)
    if hasattr(attention, "q_norm"):
        queries, keys = attention.q_norm(queries), attention.k_norm(keys)
    return _rotated(queries, cos, sin), _rotated(keys, cos, sin), values


def after_attention(layer: Any, hidden: torch.Tensor, attended: torch.Tensor) -> torch.Tensor:
    hidden = hidden + layer.self_attn.o_proj(attended.flatten(1))
    output: torch.Tensor = hidden + layer.mlp(layer.post_attention_layernorm(hidden))
    return output


def _rotated(heads: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    # A flip swaps the halves, and compiles to plain indexing where a concatenation may copy.
    halves = heads.unflatten(-1, (2, -1))
    signs = (torch.arange(2, device=heads.device) * 2 - 1).to(heads.dtype)[:, None]
    turned: torch.Tensor = (halves.flip(-2) * signs).flatten(-2)
    return heads * cos[:, None] + turned * sin[:, None]


class DenseParts:
    """Runs the two parts. Each compiles to one graph, which takes any layer and any number of tokens."""

    def __init__(self) -> None:
        self._compiled: dict[Callable[..., Any], Callable[..., Any]] = {}
        self.state = "not compiled"

    def compile(self) -> None:
        try:
            # Only the token count is marked dynamic, in `run`. Kernels are faster for knowing the rest.
            self._compiled = {
                part: torch.compile(part, fullgraph=True, dynamic=False)
                for part in (before_attention, after_attention)
            }
            self.state = "compiled"
        except Exception as error:  # as on a Python that is newer than torch
            self.stop_compiling(first_line(error))

    @property
    def is_compiled(self) -> bool:
        return bool(self._compiled)

    def stop_compiling(self, problem: str) -> None:
        log.warning("compiling failed, so the model runs eagerly: %s", problem)
        self._compiled = {}
        self.state = f"not compiled, because that failed: {problem}"

    def run(self, part: Callable[..., Any], layer: Any, *tensors: torch.Tensor) -> Any:
        # torch would compile a size of 1 separately.
        if not self._compiled or len(tensors[0]) == 1:
            return part(layer, *tensors)
        try:
            for tensor in tensors:
                torch._dynamo.maybe_mark_dynamic(tensor, 0)
            return self._compiled[part](layer, *tensors)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # the compiler, triton and the C toolchain each have their own types
            problem = first_line(getattr(error, "inner_exception", error))
        result = part(layer, *tensors)  # if this raises too, the compiler was not to blame
        self.stop_compiling(problem)
        return result
