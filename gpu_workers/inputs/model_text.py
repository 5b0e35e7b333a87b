"""What it takes to prepare a model's input when a server holds its weights."""

from pathlib import Path

from transformers import PreTrainedTokenizerBase

from rewardline._gpu_workers.inputs.encoding import ConversationEncoder, Encoded, EncodingError, first_line
from rewardline._gpu_workers.inputs.model_files import (
    ModelError,
    folder_identity,
    hub_commit,
    labels_of,
    load_model_config,
    load_tokenizer,
    quiet_loading,
    usable_length,
)
from rewardline._gpu_workers.inputs.pooling import looks_ahead, skipped_pad_id


class ModelText:
    """Reads only the config and the tokenizer. `encode` is safe to call from several threads."""

    def __init__(
        self,
        path: str,
        max_length: int | None,
        pooling: str = "auto",
        *,
        trust_remote_code: bool = False,
        reserved_tokens: int = 0,
    ) -> None:
        """`reserved_tokens` of the model's length are kept by the server for itself."""
        with quiet_loading():
            try:
                commit = None if Path(path).is_dir() else hub_commit(path)
                self.identity: str = commit or folder_identity(Path(path), trust_remote_code)
                config = load_model_config(path, commit, trust_remote_code)
                tokenizer = load_tokenizer(path, commit, trust_remote_code)
            except ModelError:
                raise
            except Exception as error:  # each file format has its own exception types
                raise ModelError(f"cannot load {path}: {first_line(error)}") from error

        text_config = config.get_text_config()
        if getattr(text_config, "type_vocab_size", 0) > 1 and _marks_the_response(tokenizer):
            raise ModelError(f"{path} reads token types, which /classify does not take; use `engine: torch`")
        positions = max(0, getattr(text_config, "max_position_embeddings", None) or 0)
        self.max_length: int = usable_length(max_length, positions, tokenizer)
        self.labels: list[str] = labels_of(config)
        self._encoder = ConversationEncoder(
            tokenizer,
            max_length=min(self.max_length, positions - reserved_tokens) if positions else self.max_length,
            vocabulary_size=getattr(text_config, "vocab_size", None) or len(tokenizer),
            skipped_pad_id=skipped_pad_id(config, pooling),
            closing_id=getattr(config, "reward_token_id", None) if trust_remote_code else None,
        )
        self._looks_ahead = looks_ahead(config)

    def encode(self, messages: list[dict[str, str]]) -> Encoded:
        """Tokenize a conversation that ends with the assistant's turn. If it is too long, keep its end."""
        encoded = self._encoder.encode(messages)
        if encoded.closing_pads and self._looks_ahead:
            raise EncodingError("a server cannot read this model's token before the pad; use `engine: torch`")
        return encoded


def _marks_the_response(tokenizer: PreTrainedTokenizerBase) -> bool:
    return not tokenizer.chat_template and any(tokenizer("a", "b").get("token_type_ids") or [])
