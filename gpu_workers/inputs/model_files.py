"""Find a model's files, tell one version of them from another, and load its tokenizer.

transformers takes seconds to import, which a worker that only keeps vLLM running is spared.
"""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rewardline._gpu_workers.inputs.encoding import first_line

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

MODEL_FILE_SUFFIXES = {".safetensors", ".bin", ".json", ".jinja", ".model", ".txt"}
SAMPLED_BYTES = 65_536
UNDECLARED_MAX_LENGTH = 4_096


class ModelError(Exception):
    """The model cannot be used. The message is one line that gives the cause."""


def hub_commit(name: str) -> str:
    from transformers.utils.hub import cached_file

    if name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise ModelError(f"no such folder: {name}")
    try:
        config_file = cached_file(name, "config.json")
    except (OSError, ValueError) as error:
        raise ModelError(f"no such folder or hub model: {name} ({first_line(error)})") from error
    # The hub's cache names each snapshot's folder after its commit.
    return Path(str(config_file)).parent.name


def folder_identity(folder: Path, with_code: bool = False) -> str:
    """Hashing whole files would take minutes, so take each one's size, time and last bytes."""
    if not (folder / "config.json").is_file():
        raise ModelError(f"{folder} is not a model folder: it has no config.json")
    digest = hashlib.sha256()
    for file in sorted(folder.iterdir()):
        if (file.suffix in MODEL_FILE_SUFFIXES or (with_code and file.suffix == ".py")) and file.is_file():
            status = file.stat()
            digest.update(f"{file.name} {status.st_size} {status.st_mtime_ns}\n".encode())
            with file.open("rb") as content:
                content.seek(max(0, status.st_size - SAMPLED_BYTES))
                digest.update(content.read())
    return digest.hexdigest()[:40]


def load_model_config(path: str, commit: str | None, trust_remote_code: bool) -> Any:
    from transformers import AutoConfig

    try:
        return AutoConfig.from_pretrained(
            path, revision=commit or "main", trust_remote_code=trust_remote_code
        )
    except ValueError as error:
        if trust_remote_code or "trust_remote_code" not in str(error):
            raise
        raise ModelError(
            f"{path} needs its own custom code; set `trust_remote_code: true` to run it"
        ) from error


def is_own_reward_model(config: Any) -> bool:
    """InternLM2's, for one, is custom code that is registered as `AutoModel` and not as a classifier."""
    registered = (getattr(config, "auto_map", None) or {}).get("AutoModel", "").rpartition(".")[2]
    return registered in (config.architectures or []) and "Reward" in registered


def labels_of(config: Any) -> list[str]:
    labels = [str(label) for _, label in sorted((config.id2label or {}).items())]
    # Such code has one output, and leaves the config at transformers' default of two.
    return labels[:1] if labels == ["LABEL_0", "LABEL_1"] and is_own_reward_model(config) else labels


def load_tokenizer(
    path: str, commit: str | None, trust_remote_code: bool = False
) -> "PreTrainedTokenizerBase":
    from transformers import AutoTokenizer

    try:
        tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(
            path, revision=commit or "main", trust_remote_code=trust_remote_code
        )
    except Exception as error:
        raise ModelError(f"{path} has no usable tokenizer: {first_line(error)}") from error
    # Without its files, transformers may build a tokenizer that knows only the special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise ModelError(f"{path} has no usable tokenizer: its vocabulary is empty")
    return tokenizer


def usable_length(wanted: int | None, positions: int, tokenizer: "PreTrainedTokenizerBase") -> int:
    """The most tokens in an input. `positions` is 0 for a model that states no limit."""
    if wanted is None:
        # A tokenizer without a limit reports an astronomical one.
        declared = [length for length in (positions, tokenizer.model_max_length) if 0 < length < 10**9]
        return int(min(declared, default=UNDECLARED_MAX_LENGTH))
    if positions and wanted > positions:
        raise ModelError(f"max_length is {wanted}, but the model reads at most {positions} tokens")
    if wanted <= max(1, tokenizer.num_special_tokens_to_add(pair=not tokenizer.chat_template)):
        raise ModelError(f"a max_length of {wanted} leaves no room for text")
    return wanted


@contextmanager
def quiet_loading() -> Iterator[None]:
    from transformers.utils import logging as transformers_logging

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
