"""Score with a Llama-style causal model: no padding, and each common prefix computed once."""

from collections.abc import Sequence
from typing import Any

import torch

from rewardline._gpu_workers.inputs.encoding import Encoded
from rewardline._gpu_workers.inputs.prefixes import Pass, plan_passes, split_into_segments
from rewardline._gpu_workers.torch_engine.attention import Attention
from rewardline._gpu_workers.torch_engine.dense import DenseParts, after_attention, before_attention

Carried = dict[int, tuple[torch.Tensor, torch.Tensor]]  # by layer, the keys and values of one prefix


class SharedPrefix:
    def __init__(
        self, model: Any, device: torch.device, attention: type[Attention], setbacks: Sequence[str] = ()
    ) -> None:
        self._model, self._body, self._device = model, model.base_model, device
        self._attention, self._setbacks = attention, tuple(setbacks)
        self.dense = DenseParts()

    @property
    def description(self) -> str:
        facts = [f"causal {self._model.config.model_type}", self._attention.name, self.dense.state]
        return f"shared prefix ({'; '.join([*facts, *self._setbacks])})"

    def score(self, inputs: Sequence[Encoded], batch_tokens: int) -> list[list[float]]:
        states = self.last_states([encoded.up_to_pooled for encoded in inputs], batch_tokens)
        logits: list[list[float]] = self._model.score(states).tolist()
        return logits

    def last_states(self, sequences: Sequence[list[int]], batch_tokens: int) -> torch.Tensor:
        """What the head reads: each sequence's last hidden state, in float32."""
        segments, endings = split_into_segments(sequences)
        carried: Carried = {}
        # Nothing here waits for a GPU, so the next pass is laid out while this one runs.
        states = [self._forward(plan, carried) for plan in plan_passes(segments, batch_tokens)]
        normed: torch.Tensor = self._body.norm(torch.cat(states).float())
        return normed[endings]

    def compile(self, usual_tokens: int) -> None:
        """Compile now, on a pass of the usual size: the compiler tunes for the first size that it sees."""
        self.dense.compile()
        zeros = torch.zeros(usual_tokens, dtype=torch.long)
        hidden, cos, sin = self._embed(zeros, zeros)
        layer = self._body.layers[0]
        queries, _, _ = self.dense.run(before_attention, layer, hidden, cos, sin)
        self.dense.run(after_attention, layer, hidden, torch.zeros_like(queries))

    def _embed(self, ids: torch.Tensor, positions: torch.Tensor) -> tuple[torch.Tensor, ...]:
        hidden = self._body.embed_tokens(ids.to(self._device, non_blocking=True))
        cos, sin = self._body.rotary_emb(hidden, positions.to(self._device, non_blocking=True)[None])
        return hidden, cos[0], sin[0]

    def _forward(self, plan: Pass, carried: Carried) -> torch.Tensor:
        """Return the state of each segment's last token, and leave in `carried` what the next pass needs."""
        hidden, cos, sin = self._embed(plan.ids, plan.positions)
        carry = plan.carry.to(self._device, non_blocking=True)
        last_rows = (torch.tensor(plan.lengths).cumsum(0) - 1).to(self._device, non_blocking=True)
        attend = self._attention(plan.lengths, plan.contexts, self._device)
        attend_last = self._attention([1] * len(plan.lengths), plan.contexts, self._device)

        for depth, layer in enumerate(self._body.layers):
            queries, keys, values = self.dense.run(before_attention, layer, hidden, cos, sin)
            if depth in carried:
                earlier_keys, earlier_values = carried.pop(depth)
                keys, values = torch.cat([earlier_keys, keys]), torch.cat([earlier_values, values])
            if len(carry):
                carried[depth] = keys.index_select(0, carry), values.index_select(0, carry)

            scale = layer.self_attn.scaling
            if depth < len(self._body.layers) - 1:
                hidden = self.dense.run(after_attention, layer, hidden, attend(queries, keys, values, scale))
            else:  # nothing reads the other tokens' outputs
                attended = attend_last(queries[last_rows], keys, values, scale)
                hidden = after_attention(layer, hidden[last_rows], attended)
        return hidden
