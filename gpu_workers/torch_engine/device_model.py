"""A classifier on its device: token ids in, logits out."""

import threading
import traceback
from collections.abc import Sequence
from typing import Any

import torch

from rewardline._gpu_workers.inputs.encoding import Encoded
from rewardline._gpu_workers.torch_engine.cpu_linear import use_onednn
from rewardline._gpu_workers.torch_engine.selection import choose_path, obstacle_to_sharing
from rewardline._gpu_workers.torch_engine.shared_prefix import SharedPrefix
from rewardline._gpu_workers.torch_engine.sorted_batches import SortedBatches
from rewardline._gpu_workers.torch_engine.weights import Weights


class DeviceModel:
    """Leaves the device alone until the first `wake`. Safe to call from several threads."""

    def __init__(
        self,
        model: Any,
        device: torch.device,
        *,
        max_length: int,
        batch_tokens: int,
        compile: bool,
        will_sleep: bool,
    ) -> None:
        model.config.get_text_config().use_cache = False
        # cuDNN's attention plans anew for each shape, and hardly two of our passes have the same.
        torch.backends.cuda.enable_cudnn_sdp(False)
        if device.type == "cpu" and not compile:
            use_onednn(model)
        self._model, self._device = model, device
        self._max_length, self._batch_tokens, self._compile = max_length, batch_tokens, compile
        self._weights = Weights(model, device, will_sleep=will_sleep)
        self._path: SharedPrefix | SortedBatches | None = None
        self._lock = threading.Lock()
        if obstacle := obstacle_to_sharing(model, max_length):
            self._path = SortedBatches(model, device, obstacle)
        self.hardware = str(device)

    @property
    def path_description(self) -> str:
        if self._path is None:
            return f"shared prefix (causal {self._model.config.model_type}; to be checked at the first wake)"
        return self._path.description

    def wake(self) -> None:
        with self._lock:
            try:
                self._weights.wake()
                self._path = self._path or self._checked_path()
            except Exception as error:
                traceback.clear_frames(error.__traceback__)
                self._weights.sleep()
                raise
            if self._device.type == "cuda":
                self.hardware = f"{self._device} ({torch.cuda.get_device_name(self._device)})"

    def sleep(self) -> None:
        if self._device.type != "cpu":
            with self._lock:
                self._weights.sleep()

    def score(self, inputs: Sequence[Encoded]) -> list[list[float]]:
        if not inputs:
            return []
        if not all(encoded.ids for encoded in inputs):
            raise ValueError("an input has no tokens")
        with self._lock:
            if self._path is None or not self._weights.awake:
                raise RuntimeError("the model is asleep")
            try:
                with self._weights.selected(), torch.inference_mode():
                    return self._path.score(inputs, self._batch_tokens)
            except Exception as error:
                # The traceback would keep the pass's tensors alive while the caller tries a smaller batch.
                traceback.clear_frames(error.__traceback__)
                if isinstance(error, torch.OutOfMemoryError):
                    error.__traceback__ = None  # even a cleared frame holds its closure
                    self._weights.release_cache(collect=True)
                raise

    def _checked_path(self) -> SharedPrefix | SortedBatches:
        with self._weights.selected(), torch.inference_mode():
            path = choose_path(
                self._model,
                self._device,
                max_length=self._max_length,
                batch_tokens=self._batch_tokens,
                compile=self._compile,
            )
        # The compiler leaves tensors in reference cycles, which would stay on the GPU through a sleep.
        self._weights.release_cache(collect=True)
        return path
