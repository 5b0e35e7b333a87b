"""Load a transformers sequence classifier into host memory, refusing one that would give false scores."""

import re
from typing import Any

import torch
from transformers import AutoModel, AutoModelForSequenceClassification

from rewardline._gpu_workers.inputs.model_files import ModelError, is_own_reward_model, load_model_config

# What a checkpoint may keep from pretraining, or for other kinds of input. A score owes nothing to these.
_LEFTOVER = re.compile(
    r"lm_head|embed_out|cls|pooler|mtp|vocab_\w+|\w+_predictions|generator_lm_head|lm_loss"
    r"|visual|vision_\w+|audio_\w+|multi_modal_projector"
)
_HEAD_IN_A_BODY = re.compile(r"\.(?:score|classifier|(?:v|value|reward|score)_head)\.")


def load_classifier(
    path: str, commit: str | None, dtype: torch.dtype, trust_remote_code: bool = False
) -> Any:
    config = load_model_config(path, commit, trust_remote_code)
    kind: Any = (
        AutoModel if trust_remote_code and is_own_reward_model(config) else AutoModelForSequenceClassification
    )
    model, report = kind.from_pretrained(
        path,
        revision=commit or "main",
        dtype=dtype,
        trust_remote_code=trust_remote_code,
        # Some releases of transformers default to SDPA, which leaves the cap out.
        **({"attn_implementation": "eager"} if caps_attention(config) else {}),
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # refused below, with the weight's name
    )
    heads = {name: module for name, module in model.named_children() if module is not model.base_model}
    _refuse_partial_checkpoint(path, report, set(heads), model.base_model_prefix)
    for module in (*heads.values(), getattr(model.base_model, "pooler", None)):
        if module is not None:
            run_in_float32(module)
    return model.eval()


def runs_own_code(model: Any) -> bool:
    return not type(model).__module__.startswith("transformers.")


def caps_attention(config: Any) -> bool:
    """As Gemma 2 does, with a soft cap on its attention logits."""
    return bool(getattr(config.get_text_config(), "attn_logit_softcapping", None))


def _refuse_partial_checkpoint(path: str, report: dict[str, Any], head_names: set[str], body: str) -> None:
    """transformers fills in absent weights at random and drops extra ones; either falsifies the scores."""

    def in_head(keys: list[str]) -> list[str]:
        return sorted(key for key in keys if key.partition(".")[0] in head_names)

    if absent := in_head(report["missing_keys"]):
        raise ModelError(f"{path} has no classification head: its checkpoint lacks {absent[0]}")
    if absent := report["missing_keys"]:
        raise ModelError(f"{path} is incomplete: its checkpoint lacks {min(absent)}")
    if misshapen := report["mismatched_keys"]:
        raise ModelError(f"{path} does not match its config.json: {min(misshapen)[0]} has another shape")
    for key in sorted(report["unexpected_keys"]):
        owner = key.partition(".")[0]
        if _HEAD_IN_A_BODY.search(key) if owner == body else not _LEFTOVER.fullmatch(owner):
            raise ModelError(f"{path} has a custom head: transformers would ignore {key}")


def run_in_float32(module: torch.nn.Module) -> None:
    """bfloat16 holds under three digits, so a head in it would tie rollouts that differ."""

    def widen_inputs(_: torch.nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(x.float() if torch.is_tensor(x) and x.is_floating_point() else x for x in inputs)

    module.float().register_forward_pre_hook(widen_inputs)


def position_limit(model: Any) -> int:
    """0 if the model states none."""
    positions = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    if not positions or positions < 0:
        return 0
    # RoBERTa counts positions from just after its pad id, so the first rows of its table are lost.
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    reserved = getattr(table, "padding_idx", None)
    return int(positions if reserved is None else positions - reserved - 1)
