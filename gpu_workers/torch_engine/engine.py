"""Score conversations with a transformers sequence classifier.

Nothing that it imports needs more than torch and transformers, so it runs on a bare GPU machine.
"""

from collections.abc import Sequence
from pathlib import Path

import torch

from rewardline._gpu_workers.inputs.encoding import ConversationEncoder, Encoded, EncodingError, first_line
from rewardline._gpu_workers.inputs.model_files import (
    ModelError,
    folder_identity,
    hub_commit,
    labels_of,
    load_tokenizer,
    quiet_loading,
    usable_length,
)
from rewardline._gpu_workers.inputs.pooling import skipped_pad_id
from rewardline._gpu_workers.torch_engine.classifier import (
    caps_attention,
    load_classifier,
    position_limit,
    runs_own_code,
)
from rewardline._gpu_workers.torch_engine.device_model import DeviceModel

__all__ = ["Encoded", "EncodingError", "ModelError", "TorchEngine"]

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
GPU_BATCH_TOKENS = 16_384
CPU_BATCH_TOKENS = 2_048


class TorchEngine:
    """One loaded reward model. Its methods are safe to call from several threads.

    `compile` defaults to compiling on a GPU only. With `asleep`, no GPU is touched until the first `wake`.
    """

    def __init__(
        self,
        path: str,
        *,
        device: str | None = None,
        dtype: str | None = None,
        max_length: int | None = None,
        pooling: str = "auto",
        trust_remote_code: bool = False,
        batch_tokens: int | None = None,
        compile: bool | None = None,
        asleep: bool = False,
    ) -> None:
        target = _usable_device(device)
        on_gpu = target.type == "cuda"
        dtype = dtype or ("bfloat16" if on_gpu else "float32")
        if dtype not in DTYPES:
            raise ModelError(f"dtype must be one of {', '.join(DTYPES)}, not {dtype!r}")
        if batch_tokens is not None and batch_tokens < 1:
            raise ModelError(f"batch_tokens must be at least 1, not {batch_tokens}")

        with quiet_loading():
            try:
                commit = None if Path(path).is_dir() else hub_commit(path)
                weights = commit or folder_identity(Path(path), trust_remote_code)
                model = load_classifier(path, commit, DTYPES[dtype], trust_remote_code)
                tokenizer = load_tokenizer(path, commit, trust_remote_code)
            except ModelError:
                raise
            except Exception as error:  # each file format has its own exception types
                raise ModelError(f"cannot load {path}: {first_line(error)}") from error

        max_length = usable_length(max_length, position_limit(model), tokenizer)
        self._skipped_pad_id = skipped_pad_id(model.config, pooling)
        self._encoder = ConversationEncoder(
            tokenizer,
            max_length=max_length,
            vocabulary_size=model.get_input_embeddings().num_embeddings,
            skipped_pad_id=self._skipped_pad_id,
            closing_id=getattr(model.config, "reward_token_id", None) if trust_remote_code else None,
        )
        self.labels: list[str] = labels_of(model.config)
        self.batch_tokens: int = batch_tokens or (GPU_BATCH_TOKENS if on_gpu else CPU_BATCH_TOKENS)
        self.fingerprint: dict[str, str | int] = {
            "weights": weights,
            "dtype": dtype,
            "max_length": max_length,
        }
        if caps_attention(model.config):  # a stored score without this may have been made without the cap
            self.fingerprint["attention"] = "capped"
        if runs_own_code(model):
            self.fingerprint["code"] = "its own"
        self._model = DeviceModel(
            model,
            target,
            max_length=max_length,
            batch_tokens=self.batch_tokens,
            compile=on_gpu if compile is None else compile,
            will_sleep=asleep,
        )
        if not asleep or target.type == "cpu":
            try:
                self.wake()
            except RuntimeError as error:  # most often, the weights do not fit
                raise ModelError(f"cannot load {path} on {target}: {first_line(error)}") from error

    @property
    def description(self) -> str:
        """The device, the dtype, and which path the model takes and why."""
        return f"{self._model.hardware}, {self.fingerprint['dtype']}, {self._model.path_description}"

    def encode(self, messages: list[dict[str, str]]) -> Encoded:
        """Tokenize a conversation that ends with the assistant's turn. If it is too long, keep its end."""
        return self._encoder.encode(messages)

    def score(self, inputs: Sequence[Encoded]) -> list[list[float]]:
        """Return each input's raw logits, in order. If it raises, the memory that it took is free again."""
        return self._model.score([encoded.skipping(self._skipped_pad_id) for encoded in inputs])

    def wake(self) -> None:
        """Move the weights to the device. The first wake checks and compiles. A failed one undoes itself."""
        self._model.wake()

    def sleep(self) -> None:
        """Wait for a running `score`, then free the device's memory. On the CPU, nothing changes."""
        self._model.sleep()


def missing_gpu() -> str | None:
    """Why torch finds no GPU, if it finds none."""
    if torch.cuda.is_available():
        return None
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is built without CUDA"
    return "torch finds no CUDA device; check the driver and CUDA_VISIBLE_DEVICES"


def _usable_device(name: str | None) -> torch.device:
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        if device.type != "cuda":
            return torch.empty(1, device=device).device
    except Exception as error:  # the type depends on the backend that is missing
        raise ModelError(f"cannot use the device {name!r}: {first_line(error)}") from error
    # Counting GPUs opens no CUDA context, as allocating on one would.
    index, count = device.index or 0, torch.cuda.device_count()
    if not 0 <= index < count:
        raise ModelError(f"cannot use the device {name!r}: torch finds {count} CUDA devices")
    return torch.device("cuda", index)
