"""Which token a classifier's head reads, going by its config."""

from typing import Any

from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from rewardline._gpu_workers.inputs.model_files import ModelError


def skipped_pad_id(config: Any, pooling: str) -> int | None:
    """transformers reads a decoder's last token that is not this one, and so did the model's training."""
    text_config = config.get_text_config()
    is_decoder = not (
        config.is_encoder_decoder or text_config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES
    )
    if pooling not in ("auto", "last_token"):
        raise ModelError(f"pooling must be auto or last_token, not {pooling!r}")
    if pooling == "last_token" and not is_decoder:
        raise ModelError(f"`pooling: last_token` is for decoders, and {config.model_type} is not one")
    return getattr(text_config, "pad_token_id", None) if is_decoder and pooling == "auto" else None


def looks_ahead(config: Any) -> bool:
    """Whether a token's state depends on the tokens after it."""
    config = config.get_text_config()
    return bool(
        config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES
        or getattr(config, "is_causal", None) is False
        or getattr(config, "use_bidirectional_attention", False)
    )
