"""Move a model's weights to its device, and give the device's memory back."""

import gc
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch


class Weights:
    """Swaps the data inside each parameter. The parameters themselves stay, so compiled graphs stay valid."""

    def __init__(self, model: torch.nn.Module, device: torch.device, *, will_sleep: bool) -> None:
        self._model, self._device, self._will_sleep = model, device, will_sleep
        self._parameters = list(model.parameters())
        self._host_copies: list[torch.Tensor] = []
        self.awake = False

    def selected(self) -> AbstractContextManager[Any]:
        """Some CUDA calls act on the thread's current GPU, and would open a context on the first one."""
        return torch.cuda.device(self._device) if self._device.type == "cuda" else nullcontext()

    def wake(self) -> None:
        if self.awake:
            return
        with self.selected():
            if self._will_sleep:  # a model that never sleeps has no use for a copy
                self._point_at_host_copies()
            self.awake = True  # already, so that a sleep undoes a wake that fails halfway
            for tensor in (*self._parameters, *self._model.buffers()):
                tensor.data = tensor.data.to(self._device, non_blocking=self._device.type == "cuda")
            if self._device.type == "cuda":
                torch.cuda.synchronize()

    def sleep(self) -> None:
        if not self.awake:
            return
        with self.selected():
            self._point_at_host_copies()
            # Buffers are tiny, and some models replace theirs as they run, so they have no lasting copy.
            for buffer in self._model.buffers():
                buffer.data = buffer.data.cpu()
        self.awake = False
        self.release_cache()

    def release_cache(self, *, collect: bool = False) -> None:
        if self._device.type != "cuda":
            return
        if collect:
            gc.collect()
        with self.selected():
            torch.cuda.synchronize()
            # cuBLAS's workspace would keep a whole cached block allocated.
            if clear_workspaces := getattr(torch._C, "_cuda_clearCublasWorkspaces", None):
                clear_workspaces()
            torch.cuda.empty_cache()

    def _point_at_host_copies(self) -> None:
        for index, parameter in enumerate(self._parameters):
            if index == len(self._host_copies):
                self._host_copies.append(self._host_copy(parameter.data))
            parameter.data = self._host_copies[index]

    def _host_copy(self, tensor: torch.Tensor) -> torch.Tensor:
        if self._device.type == "cuda":
            try:
                return torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True).copy_(tensor)
            except RuntimeError:  # the system limits pinned memory; without it, waking is only slower
                pass
        return tensor.cpu()
