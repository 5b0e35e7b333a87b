"""Score conversations with a transformers sequence classifier.

Of this project it imports only `encoding`, so it runs wherever torch and transformers do.
"""

import hashlib
import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from inspect import signature
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, PreTrainedTokenizerBase
from transformers.utils import logging as transformers_logging
from transformers.utils.hub import cached_file

from gpu_workers.encoding import ConversationEncoder, Encoded, EncodingError, first_line

__all__ = ["Encoded", "EncodingError", "ModelError", "TorchEngine"]

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
GPU_BATCH_TOKENS = 16_384
CPU_BATCH_TOKENS = 2_048
UNDECLARED_MAX_LENGTH = 4_096
MODEL_FILE_SUFFIXES = {".safetensors", ".bin", ".json", ".jinja", ".model", ".txt"}
SAMPLED_BYTES = 65_536


class ModelError(Exception):
    """The model cannot be used. The message is one line that gives the cause."""


class TorchEngine:
    """One loaded reward model. Both methods are safe to call from several threads."""

    def __init__(
        self,
        path: str,
        *,
        device: str | None = None,
        dtype: str | None = None,
        max_length: int | None = None,
        batch_tokens: int | None = None,
    ) -> None:
        self._device = _usable_device(device)
        on_gpu = self._device.type == "cuda"
        dtype = dtype or ("bfloat16" if on_gpu else "float32")
        if dtype not in DTYPES:
            raise ModelError(f"dtype must be one of {', '.join(DTYPES)}, not {dtype!r}")
        if batch_tokens is not None and batch_tokens < 1:
            raise ModelError(f"batch_tokens must be at least 1, not {batch_tokens}")

        with _quiet_loading():
            try:
                commit = None if Path(path).is_dir() else _hub_commit(path)
                weights = commit or _folder_identity(Path(path))
                self._model = _load_classifier(path, commit, DTYPES[dtype]).to(self._device)
                tokenizer = _load_tokenizer(path, commit)
            except ModelError:
                raise
            except Exception as error:  # each file format has its own exception types
                raise ModelError(f"cannot load {path}: {first_line(error)}") from error

        self._config = self._model.config.get_text_config()
        self._config.use_cache = False
        self._usual_pad_id: int = getattr(self._config, "pad_token_id", None) or 0
        self._vocabulary_size: int = self._model.get_input_embeddings().num_embeddings
        self._reads_token_types = "token_type_ids" in signature(self._model.forward).parameters
        self._lock = threading.Lock()
        max_length = _checked_max_length(max_length, self._model, tokenizer)
        self._encoder = ConversationEncoder(
            tokenizer, max_length=max_length, vocabulary_size=self._vocabulary_size
        )

        self.labels: list[str] = [str(label) for _, label in sorted(self._model.config.id2label.items())]
        self.batch_tokens: int = batch_tokens or (GPU_BATCH_TOKENS if on_gpu else CPU_BATCH_TOKENS)
        hardware = f" ({torch.cuda.get_device_name(self._device)})" if on_gpu else ""
        self.description: str = f"{self._device}{hardware}, {dtype}"
        self.fingerprint: dict[str, str | int] = {
            "weights": weights,
            "dtype": dtype,
            "max_length": max_length,
        }

    def encode(self, messages: list[dict[str, str]]) -> Encoded:
        """Tokenize a conversation that ends with the assistant's turn. If it is too long, keep its end."""
        return self._encoder.encode(messages)

    def score(self, inputs: Sequence[Encoded]) -> list[list[float]]:
        """Return each input's raw logits, in order. An input longer than `batch_tokens` runs alone."""
        budget = 0 if _batching_changes_scores(self._config) else self.batch_tokens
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
        with self._lock, torch.inference_mode():
            self._config.pad_token_id = pad_id
            logits: list[list[float]] = self._model(**tensors).logits.tolist()
        return logits

    def _pad_id_for(self, batch: list[Encoded]) -> int:
        """A causal classifier pools the last token that is not the pad id, so no input may end with it."""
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


def _usable_device(name: str | None) -> torch.device:
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(1, device=name).device
    except Exception as error:  # the type depends on the backend that is missing
        raise ModelError(f"cannot use the device {name!r}: {first_line(error)}") from error


def _checked_max_length(wanted: int | None, model: Any, tokenizer: PreTrainedTokenizerBase) -> int:
    limit = _position_limit(model)
    if wanted is None:
        # A tokenizer without a limit reports an astronomical one.
        declared = [length for length in (limit, tokenizer.model_max_length) if length and length < 10**9]
        return int(min(declared, default=UNDECLARED_MAX_LENGTH))
    if limit and wanted > limit:
        raise ModelError(f"max_length is {wanted}, but the model reads at most {limit} tokens")
    if wanted <= max(1, tokenizer.num_special_tokens_to_add(pair=not tokenizer.chat_template)):
        raise ModelError(f"a max_length of {wanted} leaves no room for text")
    return wanted


def _position_limit(model: Any) -> int | None:
    positions = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    if not positions or positions < 0:
        return None
    # RoBERTa counts positions from just after its pad id, so the first rows of its table are lost.
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    reserved = getattr(table, "padding_idx", None)
    return int(positions if reserved is None else positions - reserved - 1)


def _hub_commit(name: str) -> str:
    if name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise ModelError(f"no such folder: {name}")
    try:
        config_file = cached_file(name, "config.json")
    except (OSError, ValueError) as error:
        raise ModelError(f"no such folder or hub model: {name} ({first_line(error)})") from error
    # The hub's cache names each snapshot's folder after its commit.
    return Path(str(config_file)).parent.name


def _folder_identity(folder: Path) -> str:
    """Hashing whole files would take minutes, so take each one's size, time and last bytes."""
    if not (folder / "config.json").is_file():
        raise ModelError(f"{folder} is not a model folder: it has no config.json")
    digest = hashlib.sha256()
    for file in sorted(folder.iterdir()):
        if file.suffix in MODEL_FILE_SUFFIXES and file.is_file():
            status = file.stat()
            digest.update(f"{file.name} {status.st_size} {status.st_mtime_ns}\n".encode())
            with file.open("rb") as content:
                content.seek(max(0, status.st_size - SAMPLED_BYTES))
                digest.update(content.read())
    return digest.hexdigest()[:40]


def _load_classifier(path: str, commit: str | None, dtype: torch.dtype) -> Any:
    model, report = AutoModelForSequenceClassification.from_pretrained(
        path,
        revision=commit or "main",
        dtype=dtype,
        trust_remote_code=False,
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # refused below, with the weight's name
    )
    heads = {name: module for name, module in model.named_children() if module is not model.base_model}
    _refuse_partial_checkpoint(path, report, set(heads))
    for module in (*heads.values(), getattr(model.base_model, "pooler", None)):
        if module is not None:
            _run_in_float32(module)
    return model.eval()


def _refuse_partial_checkpoint(path: str, report: dict[str, Any], head_names: set[str]) -> None:
    """transformers fills in absent weights at random and drops extra ones; either falsifies the scores."""

    def in_head(keys: list[str]) -> list[str]:
        return sorted(key for key in keys if key.partition(".")[0] in head_names)

    if absent := in_head(report["missing_keys"]):
        raise ModelError(f"{path} has no classification head: its checkpoint lacks {absent[0]}")
    if absent := report["missing_keys"]:
        raise ModelError(f"{path} is incomplete: its checkpoint lacks {min(absent)}")
    if misshapen := report["mismatched_keys"]:
        raise ModelError(f"{path} does not match its config.json: {min(misshapen)[0]} has another shape")
    if extra := in_head(report["unexpected_keys"]):
        raise ModelError(f"{path} has a custom head: transformers would ignore {extra[0]}")


def _run_in_float32(module: torch.nn.Module) -> None:
    """bfloat16 holds under three digits, so a head in it would tie rollouts that differ."""

    def widen_inputs(_: torch.nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(x.float() if torch.is_tensor(x) and x.is_floating_point() else x for x in inputs)

    module.float().register_forward_pre_hook(widen_inputs)


def _load_tokenizer(path: str, commit: str | None) -> PreTrainedTokenizerBase:
    try:
        tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(
            path, revision=commit or "main", trust_remote_code=False
        )
    except Exception as error:
        raise ModelError(f"{path} has no usable tokenizer: {first_line(error)}") from error
    # Without its files, transformers may build a tokenizer that knows only the special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise ModelError(f"{path} has no usable tokenizer: its vocabulary is empty")
    return tokenizer


@contextmanager
def _quiet_loading() -> Iterator[None]:
    levels = {logger: logger.level for logger in map(logging.getLogger, ("transformers", "huggingface_hub"))}
    had_progress_bars = transformers_logging.is_progress_bar_enabled()
    for logger in levels:
        logger.setLevel(logging.CRITICAL)
    transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
        if had_progress_bars:
            transformers_logging.enable_progress_bar()
