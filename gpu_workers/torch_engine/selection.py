"""Choose how a model is run: the fastest path that is exact for it, and that proves so on this device."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from rewardline._gpu_workers.inputs.encoding import first_line
from rewardline._gpu_workers.inputs.pooling import looks_ahead
from rewardline._gpu_workers.inputs.prefixes import plan_passes, split_into_segments
from rewardline._gpu_workers.torch_engine.attention import Attention, SdpaAttention, attentions_for
from rewardline._gpu_workers.torch_engine.classifier import runs_own_code
from rewardline._gpu_workers.torch_engine.shared_prefix import SharedPrefix
from rewardline._gpu_workers.torch_engine.sorted_batches import SortedBatches

log = logging.getLogger("rewardline")

LLAMA_STYLE = {"llama", "mistral", "ministral", "qwen2", "qwen3", "gemma"}
# Relative errors. Rounding builds up over a whole model, so the kernel is also checked alone, more strictly.
MODEL_TOLERANCE = {torch.float32: 1e-3, torch.float16: 0.05, torch.bfloat16: 0.25}
KERNEL_TOLERANCE = 0.03
PROBE_BATCH_TOKENS = 28  # so that the probe carries a prefix from one pass to the next
MOST_WARM_UP_TOKENS = 16_384


def obstacle_to_sharing(model: Any, max_length: int) -> str | None:
    config = model.config.get_text_config()
    if runs_own_code(model):
        return "its own code"
    if model.config.is_encoder_decoder:
        return "an encoder-decoder"
    if looks_ahead(config):
        return "an encoder"
    window = getattr(config, "sliding_window", None)
    kinds = getattr(config, "layer_types", None)
    # Mistral applies its window to every layer, whatever kinds its config lists.
    slides = not kinds or "sliding_attention" in kinds or config.model_type == "mistral"
    if window and slides and window < max_length:
        return f"a sliding window of {window} tokens"
    if model.config.model_type not in LLAMA_STYLE:
        return f"unknown architecture {model.config.model_type}"
    if (getattr(config, "rope_parameters", None) or {}).get("rope_type") == "longrope":
        return "its position encoding depends on the input's length"
    return None


def choose_path(
    model: Any, device: torch.device, *, max_length: int, batch_tokens: int, compile: bool
) -> SharedPrefix | SortedBatches:
    """The weights must be on the device. Running out of memory raises, since it says nothing of a path."""
    if obstacle := obstacle_to_sharing(model, max_length):
        return SortedBatches(model, device, obstacle)
    probe = _Probe(model, device, max_length)
    setbacks: list[str] = []
    for attention in attentions_for(device, probe.dtype):
        path = SharedPrefix(model, device, attention, setbacks)
        if problem := probe.kernel_problem(attention) or probe.model_problem(path):
            setbacks.append(f"sharing with {attention.name} failed its check: {problem}")
            log.warning("%s; falling back to a slower path", setbacks[-1])
            continue
        if compile:
            path.compile(min(max(batch_tokens, 2), MOST_WARM_UP_TOKENS))
            if path.dense.is_compiled and (problem := probe.model_problem(path)):
                path.dense.stop_compiling(problem)
        return path
    return SortedBatches(model, device, "; ".join(setbacks))


class _Probe:
    """Compares hidden states, because a single logit can agree by chance."""

    def __init__(self, model: Any, device: torch.device, max_length: int) -> None:
        self._body, self._device = model.base_model, device
        table = model.get_input_embeddings()
        self.dtype: torch.dtype = table.weight.dtype
        self._random = torch.Generator().manual_seed(0)
        ids = torch.randint(table.num_embeddings, (48,), generator=self._random).tolist()
        sequences = [ids[:24], ids[:16] + ids[24:36], ids[:20], ids[36:]]
        self._sequences = [sequence[:max_length] for sequence in sequences]

    def model_problem(self, path: SharedPrefix) -> str | None:
        shared = partial(path.last_states, self._sequences, PROBE_BATCH_TOKENS)
        return _disagreement(shared, self._plain_states, MODEL_TOLERANCE[self.dtype])

    def kernel_problem(self, attention: type[Attention]) -> str | None:
        if attention is SdpaAttention:
            return None
        # These lengths cross the kernel's blocks, which the model's short probe does not.
        segments, _ = split_into_segments([[0] * 300, [0] * 301, [0] * 200 + [1] * 150, [1] * 7])
        [plan] = plan_passes(segments, 1_000)
        config, head_size = self._body.config, self._body.layers[0].self_attn.head_dim
        queries, keys, values = (
            torch.randn(len(plan.ids), heads, head_size, generator=self._random).to(self._device, self.dtype)
            for heads in (config.num_attention_heads, config.num_key_value_heads, config.num_key_value_heads)
        )

        def output_of(kind: type[Attention]) -> torch.Tensor:
            attend = kind(plan.lengths, plan.contexts, self._device)
            return attend(queries, keys, values, head_size**-0.5).flatten(1)

        return _disagreement(lambda: output_of(attention), lambda: output_of(SdpaAttention), KERNEL_TOLERANCE)

    def _plain_states(self) -> torch.Tensor:
        lengths = torch.tensor([len(sequence) for sequence in self._sequences], device=self._device)
        width = max(map(len, self._sequences))
        ids = torch.tensor([row + [0] * (width - len(row)) for row in self._sequences], device=self._device)
        mask = torch.arange(width, device=self._device) < lengths[:, None]
        states: torch.Tensor = self._body(input_ids=ids, attention_mask=mask.long()).last_hidden_state
        return states[torch.arange(len(ids), device=self._device), lengths - 1]


def _disagreement(
    actual: Callable[[], torch.Tensor], expected: Callable[[], torch.Tensor], tolerance: float
) -> str | None:
    try:
        found, wanted = actual().float(), expected().float()
        worst = ((found - wanted).norm(dim=-1) / wanted.norm(dim=-1).clamp(min=1e-12)).max().item()
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # a kernel that this GPU or this release lacks may raise anything
        return f"{type(error).__name__}: {first_line(error)}"
    return None if worst <= tolerance else f"a relative error of {worst:.2g}, where {tolerance:g} is allowed"
